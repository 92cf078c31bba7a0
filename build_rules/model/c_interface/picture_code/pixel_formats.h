#ifndef EDGE_PIXEL_FORMATS
#define EDGE_PIXEL_FORMATS
/* 0 is no format, so that a forgotten one is refused. */
typedef enum {
    EDGE_RGB565_BE = 1, /* The byte with red comes first. This is esp32-camera's PIXFORMAT_RGB565. */
    EDGE_RGB565_LE, /* The byte with blue comes first, as in an array of uint16_t. */
    EDGE_YUV422, /* Y, U, Y, V by BT.601, with Y from 16 to 235. The width must be even. */
    EDGE_YUV422_FULL, /* Likewise, with Y from 0 to 255 as in JPEG. */
    EDGE_RGB888,
    EDGE_BGR888, /* This is esp32-camera's PIXFORMAT_RGB888, and what its fmt2rgb888() writes. */
    EDGE_GRAY
} edge_pixel_format;
#endif
