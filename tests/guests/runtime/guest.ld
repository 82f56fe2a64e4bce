/* One segment at 1 MiB, which a PVH loader enters in 32-bit protected mode. */
ENTRY(guest_entry)

PHDRS {
    image PT_LOAD;
    note PT_NOTE;
}

SECTIONS {
    . = 0x100000;
    .text : { *(.text*) } :image
    .note : { *(.note.pvh) } :image :note
    .data ALIGN(4096) : { *(.rodata*) *(.data*) } :image
    .bss : { *(.bss*) } :image
    /DISCARD/ : { *(.note*) *(.eh_frame) *(.comment) }
}
