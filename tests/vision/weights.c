/* Prints how many weights differ from those in doubles, and how many would if the integers alone decided. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "frame_place.inc"
#include "frame_weights.inc"

int main(void) {
    int size[2], wrong = 0, close = 0;
    frame_target target = {.crop = true};
    frame_span spans[2];

    while (scanf("%d %d %d %d", &size[0], &size[1], &target.size[0], &target.size[1]) == 4) {
        frame_place(&target, size, spans);
        for (int along = 0; along < 2; along++) {
            frame_axis axis = frame_start_axis(spans[along], size[along]);

            while (axis.index + 1 < axis.span.count) {
                frame_next_window(&axis);
                for (int tap = 0; tap < axis.taps; tap++) {
                    const uint64_t share = frame_share(&axis, axis.offset + tap * axis.pitch);
                    const uint32_t wanted = frame_weight_in_doubles(&axis, tap);

                    wrong += frame_weight(&axis, tap) != wanted;
                    close += ((share << 23) + axis.total) / (2 * axis.total) != wanted;
                }
            }
        }
    }
    return printf("%d %d", wrong, close) < 0;
}
