"""The products that a build hands on: exports, SDK builds, releases and reports."""
