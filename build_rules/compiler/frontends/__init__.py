"""The front ends. They translate a model file to a graph, and refuse what the compiler cannot handle."""
