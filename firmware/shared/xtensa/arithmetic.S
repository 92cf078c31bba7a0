/* Arithmetic helpers that GCC calls. Debian's lx106 libgcc omits them, because the ESP8266 has them in ROM. The LX6
 * does each of these in one instruction. The arguments are in a2 and a3, and the result is in a2. */
#include "lx6.inc"

.macro integer name, operation
function \name
    \operation 2, 2, 3
    ret
end_function \name
.endm

.macro floating name, operation
function \name
    wfr 0, 2
    wfr 1, 3
    \operation 0, 0, 1
    rfr 2, 0
    ret
end_function \name
.endm

.macro to_float name, operation
function \name
    \operation 0, 2
    rfr 2, 0
    ret
end_function \name
.endm

integer __divsi3, quos
integer __udivsi3, quou
integer __modsi3, rems
integer __umodsi3, remu

floating __addsf3, add_s
floating __subsf3, sub_s
floating __mulsf3, mul_s

to_float __floatsisf, float_s
to_float __floatunsisf, ufloat_s

function __fixunssfsi
    wfr 0, 2
    utrunc_s 2, 0
    ret
end_function __fixunssfsi
