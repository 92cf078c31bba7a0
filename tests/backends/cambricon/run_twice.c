/* Runs the model "net" twice on the inputs from stdin, and writes the outputs of each run that succeeds to stdout. */
#include <stdio.h>

#include "edge.h"
#include "net.h"

const char *edge_bundle_path(const char *relative)
{
    return relative;
}

int main(void)
{
    int failures = 0;
    if (!fread(net_input(0), NET_INPUT_0_BYTES, 1, stdin) || !fread(net_input(1), NET_INPUT_1_BYTES, 1, stdin))
        return 9;
    if (net_input(2) || net_output(2) || net_output(-1)) return 9;
    for (int run = 0; run < 2; run++) {
        if (net_run() != 0) {
            failures++;
            continue;
        }
        fwrite(net_output(0), NET_OUTPUT_0_BYTES, 1, stdout);
        fwrite(net_output(1), NET_OUTPUT_1_BYTES, 1, stdout);
    }
    return failures;
}
