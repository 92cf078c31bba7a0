/* The trap handler's data is far from any code, because QEMU is slow to write a page that it has run. */
ENTRY(trap)

SECTIONS
{
    .rom 0x40000000 : { *(.rom) }
    .text 0x40360000 : { *(.text.trap) *(.literal .literal.* .text .text.*) }
    .rodata 0x50000000 : { *(.rodata .rodata.*) }
    .bss : { *(.bss .bss.* COMMON) }
    /* The debugger watches this word, which slows every store to its page. */
    rom_call = ALIGN(0x1000);
}
