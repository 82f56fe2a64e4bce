/* A boot sector that writes patterns through INT 13h, reads each back into another buffer and
 * compares. It prints a letter per case and a verdict through INT 10h, then powers off. */
    .code16
    .set GUARD, 0xa5
    .set FIRST_LBA, 8
    .set STEP, 0x9e3779b1

    cli
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %ss
    mov $0x7c00, %sp
    ljmp $0, $start
start:
    sti
    cld
    mov %dl, drive
    mov $cases, %bp

next_case:
    mov (%bp), %cx
    jcxz passed
    les 2(%bp), %di
    call begin_pattern
1:  stosl
    add %ebx, %eax
    loop 1b
    mov $0x4300, %ax
    call transfer

    les 6(%bp), %di
    call begin_pattern
    mov $GUARD * 0x01010101, %eax
    mov %al, %es:-1(%di)
    rep stosl
    stosb
    mov $0x4200, %ax
    call transfer

    les 6(%bp), %di
    cmpb $GUARD, %es:-1(%di)
    jne failed
    call begin_pattern
1:  scasl
    jne failed
    add %ebx, %eax
    loop 1b
    cmpb $GUARD, %es:(%di)
    jne failed

    mov letter, %al
    call print_character
    incb letter
    mov (%bp), %ax
    add %ax, lba
    add $10, %bp
    jmp next_case

passed:
    mov $passed_text, %si
    jmp 1f
failed:
    mov $failed_text, %si
1:  lodsb
    call print_character
    cmp $'\n', %al
    jne 1b
    mov $0x86, %ah /* wait 130 ms, as the BIOS sends its last line at a timer tick */
    mov $2, %cx
    int $0x15
    mov $0x604, %dx
    mov $0x2000, %ax
    out %ax, %dx
1:  hlt
    jmp 1b

/* Word N of the disk is N * STEP. Sets EAX to the case's first, EBX to STEP and CX to the count. */
begin_pattern:
    imul $128, (%bp), %cx
    mov $STEP, %ebx
    imul $128, lba, %eax
    imul %ebx, %eax
    ret

/* AX is the function. A write uses the case's first buffer, a read its second. */
transfer:
    mov 2(%bp), %ecx
    cmp $0x43, %ah
    je 1f
    mov 6(%bp), %ecx
1:  mov %ecx, buffer
    mov (%bp), %cx
    mov %cx, count
    mov $packet, %si
    mov drive, %dl
    int $0x13
    jc failed
    ret

print_character:
    pusha
    mov $0x0e, %ah
    mov $7, %bx
    int $0x10
    popa
    ret

/* The offsets leave room for a guard byte on either side. */
.macro case sectors, from, to
    .word \sectors, (\from & 15) + 16, (\from >> 4) - 1, (\to & 15) + 16, (\to >> 4) - 1
.endm

cases:
    case 1, 0x20000, 0x40000   /* single sectors */
    case 1, 0x20004, 0x4001c   /* unaligned; within a page, SeaBIOS refuses odd addresses */
    case 1, 0x20f00, 0x40e04   /* across a page boundary */
    case 3, 0x20ffd, 0x40fff
    case 16, 0x20000, 0x40000  /* two whole pages */
    case 17, 0x20000, 0x40000  /* the shortest that needs a PRP list */
    case 126, 0x20000, 0x40000
    case 126, 0x20204, 0x4fffd
    .word 0

packet: .word 16
count:  .word 0
buffer: .long 0
lba:    .quad FIRST_LBA
drive:  .byte 0
letter: .byte 'a'
passed_text: .ascii " INT13 passed\r\n"
failed_text: .ascii " INT13 failed\r\n"

    .org 510
    .word 0xaa55
