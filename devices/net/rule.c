#include "devices/net/rule.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { ADDRESS_BITS = 128, IPV4_BITS = 32 };

/* Cuts `text` at its first `separator`, and returns what followed, or NULL. */
static char *text_split(char *text, char separator)
{
    char *found = strchr(text, separator);
    if (found)
        *found++ = '\0';
    return found;
}

static bool number_parse(const char *text, unsigned most, unsigned *number)
{
    size_t digits = strspn(text, "0123456789");
    *number = (unsigned)strtoul(text, NULL, 10);
    return digits >= 1 && digits <= 5 && !text[digits] && *number <= most;
}

static bool ports_parse(struct rule *rule, char *text)
{
    for (char *next; text; text = next) {
        next = text_split(text, ',');
        const char *end = text_split(text, '-');
        unsigned first, last;
        if (!number_parse(text, UINT16_MAX, &first) ||
            !number_parse(end ?: text, UINT16_MAX, &last))
            return false;
        if (!first || first > last || rule->port_range_count == RULE_PORT_RANGES_MAX)
            return false;
        rule->ports[rule->port_range_count++] = (struct port_range){first, last};
    }
    return true;
}

static bool subnet_parse(struct rule *rule, const char *length)
{
    unsigned most = address_is_ipv4(&rule->first) ? IPV4_BITS : ADDRESS_BITS, bits;
    if (!number_parse(length, most, &bits))
        return false;
    for (unsigned bit = ADDRESS_BITS - most + bits; bit < ADDRESS_BITS; bit++) {
        rule->first.bytes[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
        rule->last.bytes[bit / 8] |= 0x80 >> bit % 8;
    }
    return true;
}

static bool range_parse(struct rule *rule, char *text)
{
    const char *length = text_split(text, '/'), *end = text_split(text, '-');
    if (!address_parse(&rule->first, text) || !address_parse(&rule->last, end ?: text))
        return false;
    if (length)
        return !end && subnet_parse(rule, length);
    return address_is_ipv4(&rule->first) == address_is_ipv4(&rule->last) &&
           address_compare(&rule->first, &rule->last) <= 0;
}

/* No top-level domain starts with a digit, so a mistyped address is not taken for a name. */
static bool is_range(const char *host)
{
    const char *last_dot = strrchr(host, '.');
    return strpbrk(host, ":/") || isdigit((unsigned char)(last_dot ? last_dot[1] : host[0]));
}

static bool name_parse(struct rule *rule, const char *text)
{
    bool is_wildcard = strncmp(text, "*.", 2) == 0;
    const char *kept = text + is_wildcard;
    size_t length = strlen(kept), label = 0;
    if (length > 1 && kept[length - 1] == '.')
        length--;
    if (length > DNS_NAME_MAX)
        return false;
    for (size_t i = is_wildcard; i < length; i++) {
        bool is_letter = isalnum((unsigned char)kept[i]) || kept[i] == '-' || kept[i] == '_';
        if (is_letter ? label == DNS_LABEL_MAX : kept[i] != '.' || !label)
            return false;
        label = is_letter ? label + 1 : 0;
    }
    for (size_t i = 0; i < length; i++)
        rule->name[i] = (char)tolower((unsigned char)kept[i]);
    return label > 0;
}

/* Returns the host, and sets `*ports`. An IPv6 host needs brackets to have any. */
static char *host_split(char *text, char **ports)
{
    *ports = NULL;
    if (*text != '[') {
        if (strchr(text, ':') == strrchr(text, ':'))
            *ports = text_split(text, ':');
        return text;
    }
    char *rest = text_split(text, ']');
    if (rest && *rest == ':')
        *ports = rest + 1;
    return rest && (!*rest || *ports) ? text + 1 : NULL;
}

bool rule_parse(struct rule *rule, const char *text, struct error *error)
{
    char copy[RULE_TEXT_MAX + 1], *host = NULL, *ports = NULL;
    *rule = (struct rule){0};
    if (strlen(text) <= RULE_TEXT_MAX && !strstr(text, "://"))
        host = host_split(memcpy(copy, text, strlen(text) + 1), &ports);
    if (!host || !(is_range(host) ? range_parse(rule, host) : name_parse(rule, host)))
        return error_set(error, ERR_INVALID_FIELD,
                         "\"%.100s\" is no address, range or name; write it as 192.0.2.1, "
                         "10.0.0.0/8, example.com:443, *.example.com or [2001:db8::/32]:443",
                         text);
    if (!ports_parse(rule, ports))
        return error_set(error, ERR_INVALID_FIELD,
                         "the ports in \"%.100s\" must be from 1 to 65535, as in :443 or "
                         ":80,8000-8099, with %d parts at most",
                         text, RULE_PORT_RANGES_MAX);
    return true;
}

bool rule_has_name(const struct rule *rule, const char *name)
{
    size_t length = strlen(name), own = strlen(rule->name);
    if (rule->name[0] == '.' && length > own)
        name += length - own;
    return own && strcmp(name, rule->name) == 0;
}

bool rule_has_address(const struct rule *rule, const struct address *address)
{
    return !rule->name[0] && address_is_ipv4(address) == address_is_ipv4(&rule->first) &&
           address_compare(&rule->first, address) <= 0 &&
           address_compare(address, &rule->last) <= 0;
}

bool rule_has_port(const struct rule *rule, uint16_t port)
{
    for (unsigned i = 0; i < rule->port_range_count; i++)
        if (port >= rule->ports[i].first && port <= rule->ports[i].last)
            return true;
    return !rule->port_range_count;
}
