"""What leaves a build: exports, SDK builds, releases and reports."""
