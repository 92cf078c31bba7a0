int puts(const char *text) { return *text; }
