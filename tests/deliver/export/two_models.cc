// Runs two exported models in turn on the samples in stdin, and writes their outputs to stdout.
#include <cstdio>

#include "ad.h"
#include "kws.h"

int main() {
    while (std::fread(kws_input(0), KWS_INPUT_0_BYTES, 1, stdin) &&
           std::fread(ad_input(0), AD_INPUT_0_BYTES, 1, stdin)) {
        if (kws_run() != 0 || ad_run() != 0) {
            return 1;
        }
        std::fwrite(kws_output(0), KWS_OUTPUT_0_BYTES, 1, stdout);
        std::fwrite(ad_output(0), AD_OUTPUT_0_BYTES, 1, stdout);
    }
}
