#include "devices/block/foreign/vmdk_descriptor.h"

#include <stdio.h>
#include <stdlib.h>

#include "devices/block/foreign/flat.h"

#define SECTORS_MAX (BLOCK_SIZE_MAX / BLOCK_SECTOR_SIZE)

static const char *space_skip(const char *at)
{
    return at + strspn(at, " \t");
}

static const char *line_after(const char *line)
{
    line += strcspn(line, "\r\n");
    return line + strspn(line, "\r\n \t");
}

/* Moves past the word, if it comes next. */
static bool word_take(const char **at, const char *word)
{
    size_t length = strlen(word);
    if (strncasecmp(*at, word, length) != 0 || !strchr(" \t\r\n=", (*at)[length]))
        return false;
    *at = space_skip(*at + length);
    return true;
}

/* What follows `key =` and any opening quote, or "". */
static const char *value_of(const char *text, const char *key)
{
    for (const char *line = text; *line; line = line_after(line)) {
        const char *at = line;
        if (word_take(&at, key) && *at == '=')
            return at + strspn(at, "= \t\"");
    }
    return "";
}

static bool name_copy(const char *value, char name[static BLOCK_BACKING_NAME_MAX + 1])
{
    size_t length = strcspn(value, "\"\r\n");
    snprintf(name, BLOCK_BACKING_NAME_MAX + 1, "%.*s", (int)length, value);
    return length <= BLOCK_BACKING_NAME_MAX;
}

static struct block_id content_id_of(const char *value)
{
    struct block_id id = {""};
    uint32_t number = (uint32_t)strtoull(value, NULL, 16);
    if (*value && number != UINT32_MAX)
        snprintf(id.text, sizeof id.text, "%08x", number);
    return id;
}

static uint64_t sectors_take(const char **at)
{
    size_t digits = strspn(*at, "0123456789");
    uint64_t sectors = digits ? strtoull(*at, NULL, 10) : 0;
    *at = space_skip(*at + digits);
    return min_u64(sectors, SECTORS_MAX + 1) * BLOCK_SECTOR_SIZE;
}

/* Moves past the access of an extent's line, if there is another. */
static bool extent_find(const char **at)
{
    for (; **at; *at = line_after(*at))
        if (word_take(at, "RW") || word_take(at, "RDONLY") || word_take(at, "NOACCESS"))
            return true;
    return false;
}

static bool extent_parse(const char *at, struct vmdk_extent *extent, struct error *error)
{
    *extent = (struct vmdk_extent){.size = sectors_take(&at), .format = BLOCK_RAW};
    if (word_take(&at, "ZERO"))
        return true;
    if (word_take(&at, "VMFSSPARSE") || word_take(&at, "SESPARSE"))
        return block_unsupported(error, "an ESX snapshot; merge it with its parent first");
    if (word_take(&at, "SPARSE"))
        extent->format = BLOCK_VMDK_EXTENT;
    else if (!word_take(&at, "FLAT") && !word_take(&at, "VMFS"))
        return block_unsupported(error, "an extent that is neither flat nor sparse");
    if (*at++ != '"' || !name_copy(at, extent->name) || !*extent->name ||
        at[strlen(extent->name)] != '"')
        return block_damaged(error, "the name of an extent's file is missing or too long");
    at = space_skip(at + strlen(extent->name) + 1);
    extent->start = extent->format == BLOCK_RAW ? sectors_take(&at) : 0;
    return true;
}

/* Its first line has several spellings. */
bool vmdk_is_descriptor(const char *text)
{
    return strstr(text, "Disk Descriptor") || (strstr(text, "createType") && strstr(text, "CID"));
}

/* VMware names the parent's file and content id. VirtualBox names only its UUID. */
bool vmdk_descriptor_identify(const char *text, struct block_description *description,
                              struct error *error)
{
    description->id = block_id_of_text(value_of(text, "ddb.uuid.image"));
    description->parent_id = block_id_of_text(value_of(text, "ddb.uuid.parent"));
    description->content_id = content_id_of(value_of(text, "CID"));
    description->parent_content_id = content_id_of(value_of(text, "parentCID"));
    if (!name_copy(value_of(text, "parentFileNameHint"), description->backing_name))
        return block_damaged(error, "the name of its parent is too long");
    /* Some writers put 0 for no parent. */
    return block_has_parent(description) ||
           !strtoul(description->parent_content_id.text, NULL, 16) ||
           block_damaged(error, "it is a differencing image that does not name its parent");
}

unsigned vmdk_descriptor_count_extents(const char *text)
{
    unsigned count = 0;
    for (; extent_find(&text); text = line_after(text))
        count++;
    return count;
}

bool vmdk_descriptor_measure(const char *text, uint64_t *size, struct error *error)
{
    if (*value_of(text, "encryption.keySafe"))
        return block_unsupported(error, "an encrypted image");
    for (*size = 0; extent_find(&text); text = line_after(text)) {
        struct vmdk_extent extent;
        if (!extent_parse(text, &extent, error))
            return false;
        *size += extent.size;
        if (*size > BLOCK_SIZE_MAX)
            return block_unsupported(error, BLOCK_TOO_LARGE);
    }
    return true;
}

bool vmdk_descriptor_next(const char **text, struct vmdk_extent *extent)
{
    bool is_found = extent_find(text) && extent_parse(*text, extent, NULL);
    *text = line_after(*text);
    return is_found;
}
