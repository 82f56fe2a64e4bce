#include "daemon/appliances/xml.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "host/files.h"

/* VirtualBox allows 250 snapshots in a row, and nests two levels for each. */
enum {
    SIZE_LIMIT = 8 << 20,
    ELEMENTS_MAX = 200000,
    DEPTH_MAX = 1024,
    TEXT_MAX = 4096,
    ATTRIBUTES_MAX = 64
};

#define SPACE " \t\r\n"

/* Debian 13's expat deprecates XML_GetCurrentLineNumber(), and Debian 12's lacks its successor. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct reader {
    XML_Parser parser;
    struct xml *root, *open;
    unsigned count, depth;
    const char *refusal;
};

static void refuse(struct reader *reader, const char *why)
{
    reader->refusal = why;
    XML_StopParser(reader->parser, false);
}

static char *local_name(const char *name)
{
    return strdup(strrchr(name, ':') ? strrchr(name, ':') + 1 : name);
}

/* Only icons and keys are longer, and Berth reads neither. */
static char *value_copy(const char *value)
{
    return strdup(strlen(value) <= TEXT_MAX ? value : "");
}

static bool element_fill(struct xml *element, const char *name, const char **attributes)
{
    size_t count = 0;
    while (attributes[count] && count < 2 * ATTRIBUTES_MAX)
        count++;
    element->name = local_name(name);
    element->attributes = calloc(count + 1, sizeof *element->attributes);
    bool ok = element->name && element->attributes;
    for (size_t i = 0; ok && i < count; i++)
        ok = (element->attributes[i] =
                  i % 2 ? value_copy(attributes[i]) : local_name(attributes[i]));
    return ok;
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct reader *reader = context;
    if (++reader->count > ELEMENTS_MAX || ++reader->depth > DEPTH_MAX) {
        refuse(reader, "it has more than 200,000 elements, or 1,024 inside each other");
        return;
    }
    struct xml *element = calloc(1, sizeof *element), *parent = reader->open;
    if (element) {
        *(!parent ? &reader->root : parent->last ? &parent->last->next : &parent->first) = element;
        if (parent)
            parent->last = element;
        element->parent = parent;
        reader->open = element;
    }
    if (!element || !element_fill(element, name, attributes))
        refuse(reader, "there is no memory for it");
}

static void on_end(void *context, const char *name)
{
    (void)name;
    struct reader *reader = context;
    if (reader->refusal)
        return;
    char *text = reader->open->text;
    for (size_t length = text ? strlen(text) : 0; length && strchr(SPACE, text[length - 1]);)
        text[--length] = '\0';
    reader->open = reader->open->parent;
    reader->depth--;
}

/* Only licences and the like are longer than what is kept. */
static void on_text(void *context, const char *piece, int size)
{
    struct reader *reader = context;
    struct xml *element = reader->open;
    if (reader->refusal || element->first)
        return;
    size_t used = element->text ? strlen(element->text) : 0;
    for (; !used && size && strchr(SPACE, *piece); size--)
        piece++;
    if (!size || used + (size_t)size > TEXT_MAX)
        return;
    char *text = realloc(element->text, used + (size_t)size + 1);
    if (!text) {
        refuse(reader, "there is no memory for it");
        return;
    }
    memcpy(text + used, piece, (size_t)size);
    text[used + (size_t)size] = '\0';
    element->text = text;
}

static void on_doctype(void *reader, const char *name, const char *system, const char *public,
                       int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    refuse(reader, "it has a DOCTYPE, as a web page does, and no description of a VM");
}

static struct xml *document_parse(const char *bytes, size_t size, struct error *error)
{
    struct reader reader = {.parser = XML_ParserCreate(NULL)};
    if (!reader.parser) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader.parser, on_doctype);
    if (XML_Parse(reader.parser, bytes, (int)size, true) != XML_STATUS_OK) {
        error_set(error, ERR_INVALID_FILE, "its XML cannot be read in line %lu: %s",
                  (unsigned long)XML_GetCurrentLineNumber(reader.parser),
                  reader.refusal ?: XML_ErrorString(XML_GetErrorCode(reader.parser)));
        xml_free(reader.root);
        reader.root = NULL;
    }
    XML_ParserFree(reader.parser);
    return reader.root;
}

struct xml *xml_load(const char *path, struct error *error)
{
    size_t size;
    char *bytes = file_load(path, SIZE_LIMIT, &size, error);
    struct xml *root = bytes ? document_parse(bytes, size, error) : NULL;
    free(bytes);
    return root;
}

void xml_free(struct xml *root)
{
    for (struct xml *element = root, *next; element; element = next) {
        if ((next = element->first)) {
            element->first = NULL;
            continue;
        }
        next = element->next ?: element->parent;
        for (char **at = element->attributes; at && *at; at++)
            free(*at);
        free(element->attributes);
        free(element->name);
        free(element->text);
        free(element);
    }
}

static const struct xml *first_named(const struct xml *element, const char *name, size_t length)
{
    while (element && (strncmp(element->name, name, length) != 0 || element->name[length]))
        element = element->next;
    return element;
}

const struct xml *xml_find(const struct xml *element, const char *path)
{
    for (size_t length; element && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        element = first_named(element->first, path, length);
    }
    return element;
}

const struct xml *xml_next(const struct xml *element)
{
    return element ? first_named(element->next, element->name, strlen(element->name)) : NULL;
}

const struct xml *xml_walk(const struct xml *element, const struct xml *root)
{
    if (element && element->first)
        return element->first;
    while (element && element != root && !element->next)
        element = element->parent;
    return element && element != root ? element->next : NULL;
}

unsigned xml_count(const struct xml *root)
{
    unsigned count = 0;
    for (const struct xml *element = root; element; element = xml_walk(element, root))
        count++;
    return count;
}

const char *xml_attribute(const struct xml *element, const char *name)
{
    for (char **at = element ? element->attributes : NULL; at && *at; at += 2)
        if (!strcmp(*at, name))
            return at[1];
    return "";
}

const char *xml_text(const struct xml *element, const char *path)
{
    element = xml_find(element, path);
    return element && element->text ? element->text : "";
}

bool xml_has(const struct xml *element, const char *attribute, const char *value)
{
    return strcasecmp(xml_attribute(element, attribute), value) == 0;
}

int64_t xml_number(const char *text, int64_t fallback)
{
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= 18 && !text[digits] ? strtoll(text, NULL, 10) : fallback;
}
