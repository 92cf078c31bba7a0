/* usage: picture WIDTH HEIGHT CHANNELS FIT FILE...  Writes each picture's pixels, end to end. */
#include <stdio.h>
#include <stdlib.h>

#include "edge_picture.h"

int main(int argc, char **argv) {
    for (int at = 5; at < argc; at++) {
        const edge_file file = edge_read_file(argv[at]);
        edge_picture picture = edge_decode(&file);

        edge_resize(&picture, atoi(argv[1]), atoi(argv[2]), atoi(argv[3]), (edge_fit)atoi(argv[4]), 0);
        fwrite(picture.pixels, (size_t)picture.channels, (size_t)(picture.width * picture.height), stdout);
        free(picture.pixels);
        free(file.data);
    }
    return 0;
}
