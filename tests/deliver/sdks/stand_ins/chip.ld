MEMORY {
  iram0_2_seg (RX) : org = 0x400D0020, len = 0x330000 - 0x20
  dram0_0_seg (RW) : org = 0x3FFB0000, len = 64K
  drom0_0_seg (R) : org = 0x3F400020, len = 4M - 0x20
  extern_ram_seg (RW) : org = 0x3F800000, len = 4M
}
SECTIONS {
  .dram0.data : { *(.data .data.*) } > dram0_0_seg
  .dram0.bss (NOLOAD) : { *(.bss .bss.* COMMON) } > dram0_0_seg
  .ext_ram.bss (NOLOAD) : { *(.ext_ram.bss .ext_ram.bss.*) } > extern_ram_seg
  .flash.rodata : { *(.rodata .rodata.*) } > drom0_0_seg
  .flash.text : { *(.literal .literal.* .text .text.*) } > iram0_2_seg
}
