/* Telling the formats apart. A raw disk has no signature, so whatever is not known to be something
 * else passes for one. */
#include <stdlib.h>

#include "devices/block/foreign/vmdk_descriptor.h"
#include "devices/block/image.h"
#include "devices/bytes.h"

enum { SECTOR = BLOCK_SECTOR_SIZE, TEXT_PROBE_SIZE = 4096 };
enum { START_SIZE = 36 << 10 }; /* holds a GPT, and the signature of an ISO */
enum { MBR_TABLE = 446, MBR_MAGIC = 510, MBR_TYPE_GPT = 0xee, ISO_MAGIC = 0x8001 };

/* Bytes that the file lacks are zero. */
struct sample {
    uint64_t size;
    uint8_t start[START_SIZE], last[SECTOR];
};

#define AT(offset, text) offset, text, sizeof(text) - 1
#define UNPACK "; unpack it first"
#define IMPORT "; give it to `berth image import`"
#define CONVERT "; convert it with qemu-img"

struct signature {
    size_t offset;
    const char *bytes;
    size_t size;
};

static const struct {
    struct signature signature;
    enum block_format format;
} formats[] = {
    {{AT(0, "QFI\xfb")}, BLOCK_QCOW2}, {{AT(64, "\x7f\x10\xda\xbe")}, BLOCK_VDI},
    {{AT(0, "KDMV")}, BLOCK_VMDK},     {{AT(0, "conectix")}, BLOCK_VHD},
    {{AT(0, "vhdxfile")}, BLOCK_VHDX},
};

static const struct {
    struct signature signature;
    const char *what;
} others[] = {
    {{AT(257, "ustar")}, "a tar archive in place; `berth import` takes an OVA or a Vagrant box"},
    {{AT(0, "\x1f\x8b\x08")}, "a gzip file in place" IMPORT},
    {{AT(0, "\3757zXZ\0")}, "an xz file in place" IMPORT},
    {{AT(0, "\x28\xb5\x2f\xfd")}, "a zstd file in place" IMPORT},
    {{AT(1, "\x2a\x4d\x18")},
     "a zstd file in place" IMPORT}, /* that starts with a skippable frame */
    {{AT(4, "1AY&SY")}, "a bzip2 file" UNPACK},
    {{AT(0, "\x04\x22\x4d\x18")}, "an lz4 file" UNPACK},
    {{AT(0, "\x02\x21\x4c\x18")}, "an lz4 file" UNPACK},
    {{AT(0, "LZIP\1")}, "an lzip file" UNPACK},
    {{AT(0, "\x89LZO\0")}, "an lzop file" UNPACK},
    {{AT(0, "\x5d\0\0\x80\0")}, "an lzma file" UNPACK},
    {{AT(0, "\x1f\x9d\x90")}, "a compress (.Z) file" UNPACK},
    {{AT(0, "PK\3\4")}, "a zip file in place" IMPORT},
    {{AT(0, "PK\7\10")}, "a zip file in place" IMPORT},
    {{AT(0, "7z\xbc\xaf\x27\x1c")}, "a 7z archive" UNPACK},
    {{AT(0, "Rar!\x1a\x07")}, "a RAR archive" UNPACK},
    {{AT(0, "07070")}, "a cpio archive" UNPACK},
    {{AT(0, "!<arch>\n")}, "an ar archive or a Debian package" UNPACK},
    {{AT(0, "\xed\xab\xee\xdb")}, "an RPM package" UNPACK},
    {{AT(0, "MSCF\0\0\0\0")}, "a cabinet archive" UNPACK},
    {{AT(0, "xar!")}, "a xar archive" UNPACK},
    {{AT(0, "MSWIM\0\0\0")}, "a WIM or ESD archive" UNPACK},
    {{AT(0, "VMA\0")}, "a Proxmox backup" UNPACK},
    {{AT(0, "COWD")}, "an ESX snapshot; merge it with its parent first"},
    {{AT(0, "\xbe\xba\xfe\xca\0\0\0\0")}, "an ESX snapshot; merge it with its parent first"},
    {{AT(0, "QED\0")}, "the QED format" CONVERT},
    {{AT(0, "WithoutFreeSpace")}, "the Parallels format" CONVERT},
    {{AT(0, "WithouFreSpacExt")}, "the Parallels format" CONVERT},
    {{AT(0, "Bochs Virtual HD")}, "the Bochs format" CONVERT},
    {{AT(0, "\x3a\xff\x26\xed")}, "an Android sparse image; convert it with simg2img"},
    {{AT(0, "EVF\t\r\n\xff")}, "an EWF image; convert it with ewfexport"},
    {{AT(0, "QEVM")}, "a state that QEMU saved"},
    {{AT(0, "BerthVM\0")}, "a VM that `berth export` wrote; use `berth import`"},
    {{AT(0, "BerthSav")}, "a VM's saved state"},
    {{AT(0, "BerthMem")}, "a VM's saved memory"},
    {{AT(0, "\177ELF")}, "an ELF program; give a kernel as --kernel"},
    {{AT(0, "%PDF-")}, "a PDF document"},
    {{AT(0, "\x89PNG\r\n")}, "a PNG picture"},
    {{AT(0, "version https://git-lfs")}, "a Git LFS pointer; get its file with `git lfs pull`"},
    {{AT(0, "d8:announce")}, "a torrent file; download what it describes"},
};

static bool has(const uint8_t *bytes, struct signature signature)
{
    return memcmp(bytes + signature.offset, signature.bytes, signature.size) == 0;
}

/* The oldest form of tar has no signature, but each header holds the sum of its bytes. */
static bool is_old_tar(const struct sample *sample)
{
    enum { AT_SUM = 148, SUM_SIZE = 8 };
    char stated[SUM_SIZE + 1] = "";
    memcpy(stated, sample->start + AT_SUM, SUM_SIZE);
    unsigned long sum = 0;
    for (unsigned i = 0; i < SECTOR; i++)
        sum += i >= AT_SUM && i < AT_SUM + SUM_SIZE ? ' ' : sample->start[i];
    return strtoul(stated, NULL, 8) == sum;
}

static bool is_pe_program(const struct sample *sample)
{
    uint32_t header = load_le32(sample->start + 0x3c);
    return memcmp(sample->start, "MZ", 2) == 0 && header < START_SIZE - 4 &&
           memcmp(sample->start + header, "PE\0\0", 4) == 0;
}

/* Copies the file's start if that is text, without its byte-order mark and leading space. */
static bool text_extract(const struct sample *sample, char text[static TEXT_PROBE_SIZE + 1])
{
    const uint8_t *bytes = sample->start;
    bool is_wide = load_le16(bytes) == 0xfeff || load_be16(bytes) == 0xfeff;
    size_t at = is_wide ? 2 : memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0, used = 0;
    for (; at + is_wide < min_u64(sample->size, TEXT_PROBE_SIZE); at += is_wide ? 2 : 1) {
        unsigned letter = !is_wide           ? bytes[at]
                          : bytes[0] == 0xff ? load_le16(bytes + at)
                                             : load_be16(bytes + at);
        bool is_space = letter == ' ' || (letter >= '\t' && letter <= '\r');
        if (letter < ' ' && !is_space && letter != '\033')
            return false;
        if (used || !is_space)
            text[used++] = (char)min_u64(letter, 0xff);
    }
    text[used] = '\0';
    return used > 0;
}

/* Some writers pad the file with zeros. */
static const char *vmdk_descriptor_name(const struct sample *sample)
{
    char text[TEXT_PROBE_SIZE + 1] = "";
    memcpy(text, sample->start, TEXT_PROBE_SIZE);
    return vmdk_is_descriptor(text) ? "a VMDK descriptor in place" IMPORT : NULL;
}

static const char *text_name(const struct sample *sample)
{
    char text[TEXT_PROBE_SIZE + 1];
    if (!text_extract(sample, text))
        return NULL;
    if (strncasecmp(text, "<!doctype html", 14) == 0 || strstr(text, "<html") ||
        strstr(text, "<HTML"))
        return "a web page; download the file that it links to";
    if (*text == '<')
        return "an XML or HTML document";
    if (*text == '{' || *text == '[')
        return "a JSON or other text file";
    /* Whole sectors of one repeated pattern are a disk that was filled. */
    return sample->size % SECTOR || strpbrk(text, " \n") ? "a text file" : NULL;
}

static bool has_boot_signature(const struct sample *sample)
{
    return load_le16(sample->start + MBR_MAGIC) == 0xaa55;
}

/* In sectors. It is 0 if the first sector is no partition table. */
static uint64_t partitions_end(const struct sample *sample)
{
    const uint8_t *start = sample->start;
    uint64_t end = 0;
    bool has_gpt = false;
    for (const uint8_t *entry = start + MBR_TABLE; entry < start + MBR_MAGIC; entry += 16) {
        if (entry[0] & 0x7f || !has_boot_signature(sample))
            return 0;
        has_gpt |= entry[4] == MBR_TYPE_GPT;
        /* An entry that starts at 0 is a dummy in the boot sector of a FAT. */
        if (entry[4] && entry[4] != MBR_TYPE_GPT && load_le32(entry + 8) && load_le32(entry + 12))
            end = max_u64(end, (uint64_t)load_le32(entry + 8) + load_le32(entry + 12));
    }
    const uint8_t *header = start + SECTOR;
    bool is_usual = memcmp(header, "EFI PART", 8) == 0 && load_le64(header + 72) == 2 &&
                    load_le32(header + 84) == 128;
    for (size_t i = 0; has_gpt && is_usual && i < min_u64(load_le32(header + 80), 128); i++) {
        const uint8_t *entry = header + SECTOR + i * 128;
        if (!bytes_are_zero(entry, 16))
            end = max_u64(end, load_le64(entry + 40) + 1);
    }
    return end;
}

/* Names what the file is instead of a raw disk, or returns NULL. */
static const char *other_name(const struct sample *sample)
{
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (has(sample->start, others[i].signature))
            return others[i].what;
    if (memcmp(sample->start + ISO_MAGIC, "CD001", 5) == 0)
        return NULL;
    if (memcmp(sample->last, "koly", 4) == 0)
        return "a DMG image" CONVERT;
    if (is_old_tar(sample))
        return "a tar archive in place" IMPORT;
    if (is_pe_program(sample))
        return "a kernel or a program for Windows or EFI; give a kernel as --kernel";
    const char *text = vmdk_descriptor_name(sample) ?: text_name(sample);
    if (text)
        return text;
    if (partitions_end(sample) > align_up(sample->size, SECTOR) / SECTOR)
        return "a disk whose partitions end past the file: it is cut short, or one piece of "
               "several";
    if (sample->size % SECTOR && !has_boot_signature(sample) &&
        !bytes_are_zero(sample->start, SECTOR))
        return "a file of an unknown kind that does not end on a whole sector";
    return NULL;
}

static bool refuse(const char *what, struct error *error)
{
    block_unsupported(error, what);
    return error_append(error, " (if it is a raw disk after all, name that format)");
}

static bool sample_judge(const struct sample *sample, enum block_format *format,
                         struct error *error)
{
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        *format = formats[i].format;
        if (has(sample->start, formats[i].signature))
            return true;
    }
    *format = memcmp(sample->last, "conectix", 8) == 0 ? BLOCK_VHD : BLOCK_RAW;
    const char *other = *format == BLOCK_RAW ? other_name(sample) : NULL;
    return !other || refuse(other, error);
}

static bool sample_read(uv_file descriptor, struct sample *sample, struct error *error)
{
    struct block_file file;
    if (!block_file_open(&file, descriptor, error))
        return false;
    sample->size = file.size;
    bool ok = block_file_read(&file, 0, BLOCK_DATA(sample->start, START_SIZE), error) &&
              block_file_read(&file, sample->size - min_u64(sample->size, SECTOR),
                              BLOCK_DATA(sample->last, SECTOR), error);
    block_file_close(&file);
    return ok;
}

bool block_format_detect(uv_file file, enum block_format *format, struct error *error)
{
    struct sample *sample = malloc(sizeof *sample);
    if (!sample)
        return block_no_memory(error);
    bool ok = sample_read(file, sample, error) && sample_judge(sample, format, error);
    free(sample);
    return ok;
}

/* The extents of DISK.vmdk are named DISK-f001.vmdk if flat, and DISK-s001.vmdk if sparse. */
static bool is_numbered_extent(const char *path, const char *kinds)
{
    const char *dash = strrchr(path, '-');
    return dash && dash[1] && strchr(kinds, dash[1]) && strspn(dash + 2, "0123456789") == 3 &&
           strcasecmp(dash + 5, ".vmdk") == 0;
}

bool block_name_is_extent(const char *path)
{
    return is_numbered_extent(path, "fFsS") || !strcasecmp(strrchr(path, '-') ?: "", "-flat.vmdk");
}

bool block_name_check(const char *path, struct error *error)
{
    return !is_numbered_extent(path, "fF") || refuse(BLOCK_SPLIT_PIECE, error);
}
