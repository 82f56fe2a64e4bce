#include "devices/net/dns_message.h"

#include <ctype.h>
#include <string.h>

#include "devices/bytes.h"

enum { FLAGS = 2, QUESTIONS = 4, ANSWERS = 6, AUTHORITIES = 8, ADDITIONALS = 10, HEADER_SIZE = 12 };
enum { FLAG_RESPONSE = 0x8000, FLAG_OPCODE = 0x7800, FLAG_TRUNCATED = 0x200 };
enum { FLAG_RECURSE = 0x100, FLAG_RECURSED = 0x80 };
enum { TYPE_CNAME = 5, TYPE_OPT = 41, CLASS_INTERNET = 1 };
enum { POINTER = 0xc000, ENCODED_NAME_MAX = DNS_NAME_MAX + 2 };
enum { RECORD_FIXED_SIZE = 10, OPT_SIZE = 1 + RECORD_FIXED_SIZE, TIME_TO_LIVE_S = 5 };
enum { UDP_SIZE_LEAST = 512, UDP_SIZE_MOST = 1232 }; /* the larger one needs no fragments */

/* Returns the offset after the name, or 0. */
static size_t name_read(struct dns_query *query)
{
    size_t at = HEADER_SIZE, length = 0;
    query->is_plain = true;
    for (size_t label; (label = query->message[at++]);) {
        if (label > DNS_LABEL_MAX || at + label >= query->size ||
            length + !!length + label > DNS_NAME_MAX)
            return 0;
        if (length)
            query->name[length++] = '.';
        for (; label; label--) {
            uint8_t letter = query->message[at++];
            bool is_plain = letter > ' ' && letter <= '~' && letter != '.' && letter != '\\';
            query->name[length++] = (char)(is_plain ? tolower(letter) : '?');
            query->is_plain &= is_plain;
        }
    }
    query->name[length] = '\0';
    query->is_plain &= length > 0;
    return at;
}

bool dns_query_parse(struct dns_query *query, const uint8_t *message, size_t size)
{
    if (size <= HEADER_SIZE || size > DNS_QUERY_MAX ||
        load_be16(message + FLAGS) & (FLAG_RESPONSE | FLAG_OPCODE) ||
        load_be16(message + QUESTIONS) != 1)
        return false;
    memcpy(query->message, message, size);
    query->size = size;
    size_t at = name_read(query);
    if (!at || at + 4 > size)
        return false;
    query->type = load_be16(message + at);
    query->is_plain &= load_be16(message + at + 2) == CLASS_INTERNET;
    at = query->question_end = at + 4;
    bool has_opt = at + OPT_SIZE <= size && !message[at] && load_be16(message + at + 1) == TYPE_OPT;
    query->udp_size = has_opt ? max_u64(load_be16(message + at + 3), UDP_SIZE_LEAST) : 0;
    return true;
}

/* Returns its size, or 0. */
static size_t name_encode(uint8_t encoded[ENCODED_NAME_MAX], const char *name)
{
    size_t size = 0;
    while (*name) {
        size_t label = strcspn(name, ".");
        if (!label || label > DNS_LABEL_MAX || size + 1 + label >= ENCODED_NAME_MAX)
            return 0;
        encoded[size++] = (uint8_t)label;
        memcpy(encoded + size, name, label);
        size += label;
        name += label + (name[label] == '.');
    }
    encoded[size] = 0;
    return size ? size + 1 : 0;
}

bool dns_query_make(struct dns_query *query, const char *name, uint16_t type)
{
    uint8_t message[HEADER_SIZE + ENCODED_NAME_MAX + 4] = {[QUESTIONS + 1] = 1};
    size_t end = HEADER_SIZE + name_encode(message + HEADER_SIZE, name);
    store_be16(message + end, type);
    store_be16(message + end + 2, CLASS_INTERNET);
    return end > HEADER_SIZE && dns_query_parse(query, message, end + 4) && query->is_plain;
}

static void flags_add(struct dns_answer *answer, uint16_t flags)
{
    store_be16(answer->message + FLAGS, load_be16(answer->message + FLAGS) | flags);
}

void dns_answer_begin(struct dns_answer *answer, const struct dns_query *query, enum dns_code code)
{
    memcpy(answer->message, query->message, query->question_end);
    answer->size = query->question_end;
    answer->owner = HEADER_SIZE;
    store_be16(answer->message + FLAGS, load_be16(query->message + FLAGS) & FLAG_RECURSE);
    flags_add(answer, FLAG_RESPONSE | FLAG_RECURSED | code);
    memset(answer->message + ANSWERS, 0, HEADER_SIZE - ANSWERS);
}

static void record_add(struct dns_answer *answer, uint16_t type, const void *data, size_t size)
{
    if (answer->size + 2 + RECORD_FIXED_SIZE + size + OPT_SIZE > DNS_ANSWER_MAX) {
        flags_add(answer, FLAG_TRUNCATED);
        return;
    }
    uint8_t *record = answer->message + answer->size;
    store_be16(record, POINTER | answer->owner);
    store_be16(record + 2, type);
    store_be16(record + 4, CLASS_INTERNET);
    store_be32(record + 6, TIME_TO_LIVE_S);
    store_be16(record + 10, size);
    memcpy(record + 2 + RECORD_FIXED_SIZE, data, size);
    answer->size += 2 + RECORD_FIXED_SIZE + size;
    store_be16(answer->message + ANSWERS, load_be16(answer->message + ANSWERS) + 1);
}

void dns_answer_add_alias(struct dns_answer *answer, const char *canonical_name)
{
    uint8_t encoded[ENCODED_NAME_MAX];
    size_t size = name_encode(encoded, canonical_name);
    if (!size)
        return;
    record_add(answer, TYPE_CNAME, encoded, size);
    answer->owner = answer->size - size;
}

void dns_answer_add_address(struct dns_answer *answer, uint16_t type, const void *address)
{
    record_add(answer, type, address, type == DNS_TYPE_A ? 4 : 16);
}

void dns_answer_end(struct dns_answer *answer, const struct dns_query *query)
{
    if (!query->udp_size)
        return;
    uint8_t *opt = memset(answer->message + answer->size, 0, OPT_SIZE);
    store_be16(opt + 1, TYPE_OPT);
    store_be16(opt + 3, UDP_SIZE_MOST);
    answer->size += OPT_SIZE;
    store_be16(answer->message + ADDITIONALS, 1);
}

struct record {
    uint16_t type;
    size_t data, end; /* offsets */
};

/* Reads the record that starts at the end of the given one. */
static bool record_next(const struct dns_answer *answer, struct record *record)
{
    const uint8_t *message = answer->message;
    size_t at = record->end;
    while (at < answer->size && message[at] && message[at] <= DNS_LABEL_MAX)
        at += 1 + message[at];
    at += at < answer->size && message[at] ? 2 : 1;
    if (at + RECORD_FIXED_SIZE > answer->size)
        return false;
    size_t data = at + RECORD_FIXED_SIZE;
    *record = (struct record){load_be16(message + at), data, data + load_be16(message + data - 2)};
    return record->end <= answer->size;
}

void dns_answer_visit_addresses(const struct dns_answer *answer, const struct dns_query *query,
                                dns_address_visitor *visit, void *context)
{
    struct record record = {.end = query->question_end};
    for (unsigned left = load_be16(answer->message + ANSWERS); left && record_next(answer, &record);
         left--) {
        size_t size = record.end - record.data;
        bool is_ipv4 = record.type == DNS_TYPE_A && size == 4;
        if (!is_ipv4 && !(record.type == DNS_TYPE_AAAA && size == 16))
            continue;
        struct address address =
            address_of(is_ipv4 ? PACKET_IPV4 : PACKET_IPV6, answer->message + record.data);
        visit(context, &address);
    }
}

/* The records that fit are kept, for clients that cannot ask again over TCP. */
void dns_answer_fit_datagram(struct dns_answer *answer, const struct dns_query *query)
{
    size_t limit = query->udp_size ? min_u64(query->udp_size, UDP_SIZE_MOST) : UDP_SIZE_LEAST;
    if (answer->size <= limit)
        return;
    struct record record = {.end = query->question_end};
    size_t end = record.end;
    uint16_t kept = 0;
    for (; kept < load_be16(answer->message + ANSWERS) && record_next(answer, &record) &&
           record.end + (query->udp_size ? OPT_SIZE : 0) <= limit;
         kept++)
        end = record.end;
    answer->size = end;
    flags_add(answer, FLAG_TRUNCATED);
    store_be16(answer->message + ANSWERS, kept);
    memset(answer->message + AUTHORITIES, 0, HEADER_SIZE - AUTHORITIES);
    dns_answer_end(answer, query);
}
