/* The values of the flags for the network. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

enum { PUBLISHED_PORTS_MAX = 1024 };

struct port_range {
    unsigned long first, count;
};

static bool port_parse(const char *text, unsigned long *port)
{
    size_t digits = strspn(text, "0123456789");
    *port = strtoul(text, NULL, 10);
    return digits > 0 && digits < 10 && !text[digits];
}

/* The service checks that each is a port. */
static bool range_parse(char *text, struct port_range *range)
{
    const char *end = text_cut_tail(text, '-');
    unsigned long last;
    if (!port_parse(text, &range->first) || !port_parse(end ?: text, &last) || last < range->first)
        return false;
    range->count = last - range->first + 1;
    return true;
}

static const char *brackets_strip(char *address)
{
    size_t length = strlen(address);
    if (address[0] != '[' || address[length - 1] != ']')
        return address;
    address[length - 1] = '\0';
    return address + 1;
}

/* Returns a list, with one entry for each port of a range. */
json_t *parse_publish(const char *text, struct error *error)
{
    struct path rest = path_of(text);
    const char *protocol = text_cut_tail(rest.text, '/') ?: "tcp";
    char *guest_text = text_cut_tail(rest.text, ':'), *host_text = text_cut_tail(rest.text, ':');
    const char *address = host_text ? brackets_strip(rest.text) : NULL;
    if (guest_text && !host_text)
        host_text = rest.text;
    bool is_udp = !strcasecmp(protocol, "udp");
    struct port_range guest, host = {0, 1};
    if ((!is_udp && strcasecmp(protocol, "tcp") != 0) ||
        !range_parse(guest_text ?: rest.text, &guest) ||
        (host_text && *host_text && !range_parse(host_text, &host))) {
        error_set(error, ERR_USAGE, "expected [[ADDRESS:]HOST_PORT:]GUEST_PORT[/udp], not \"%s\"",
                  text);
        return NULL;
    }
    if (guest.count > PUBLISHED_PORTS_MAX || host.count != (host.first ? guest.count : 1)) {
        error_set(error, ERR_USAGE,
                  "the ranges in \"%s\" must be of the same length, of %d ports at most", text,
                  PUBLISHED_PORTS_MAX);
        return NULL;
    }
    json_t *forwards = json_array();
    for (unsigned long i = 0; i < guest.count; i++) {
        json_t *forward = json_pack("{ss so* sI}", "protocol", is_udp ? "udp" : "tcp",
                                    "host_address", address ? text_from(address) : NULL,
                                    "guest_port", (json_int_t)guest.first + (json_int_t)i);
        if (host.first)
            json_object_set_new(forward, "host_port",
                                json_integer((json_int_t)host.first + (json_int_t)i));
        json_array_append_new(forwards, forward);
    }
    return forwards;
}

json_t *parse_join(const char *text, struct error *error)
{
    static const char option[] = "alias=";
    struct path rest = path_of(text);
    json_t *join = json_object();
    for (const char *word; (word = text_cut_tail(rest.text, ','));) {
        if (strncmp(word, option, strlen(option)) != 0) {
            error_set(error, ERR_USAGE, "expected NETWORK[,alias=NAME]..., not \"%s\"", text);
            json_decref(join);
            return NULL;
        }
        json_array_insert_new(member_array(join, "aliases"), 0, text_from(word + strlen(option)));
    }
    json_object_set_new(join, "network", text_from(rest.text));
    return join;
}
