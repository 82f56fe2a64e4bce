#include "devices/net/rules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool list_parse(struct rule *list, unsigned count, const char *text, struct error *error)
{
    for (unsigned i = 0; i < count; i++) {
        char word[RULE_TEXT_MAX + 2];
        size_t length = strcspn(text, " ");
        snprintf(word, sizeof word, "%.*s", (int)length, text);
        if (!rule_parse(&list[i], word, error))
            return false;
        text += length + (text[length] == ' ');
    }
    return true;
}

bool rules_set(struct rules *rules, const char *text, struct error *error)
{
    unsigned count = *text != '\0';
    for (const char *at = text; *at; at++)
        count += *at == ' ';
    struct rule *list = count ? calloc(count, sizeof *list) : NULL;
    if (count && !list)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory for the network's rules");
    if (!list_parse(list, count, text, error)) {
        free(list);
        return false;
    }
    free(rules->list);
    rules->list = list;
    rules->count = count;
    return true;
}

void rules_free(struct rules *rules)
{
    free(rules->list);
    for (unsigned i = 0; i < rules->learned_count; i++)
        free(rules->learned[i].name);
}

bool rules_match_name(const struct rules *rules, const char *name)
{
    for (unsigned i = 0; i < rules->count; i++)
        if (rule_has_name(&rules->list[i], name))
            return true;
    return false;
}

void rules_learn(struct rules *rules, const char *name, const struct address *address)
{
    struct learned_address *place = rules->learned;
    for (unsigned i = 0; i < rules->learned_count; i++) {
        struct learned_address *known = &rules->learned[i];
        if (!address_compare(&known->address, address) && !strcmp(known->name, name)) {
            known->last_use = ++rules->uses;
            return;
        }
        if (known->last_use < place->last_use)
            place = known;
    }
    char *copy = strdup(name);
    if (!copy)
        return;
    if (rules->learned_count < RULES_LEARNED_MAX)
        place = &rules->learned[rules->learned_count++];
    free(place->name);
    *place = (struct learned_address){*address, ++rules->uses, copy};
}

const char *rules_name_of(const struct rules *rules, const struct address *address)
{
    const struct learned_address *latest = NULL;
    for (unsigned i = 0; i < rules->learned_count; i++) {
        const struct learned_address *known = &rules->learned[i];
        if (!address_compare(&known->address, address) &&
            (!latest || known->last_use > latest->last_use))
            latest = known;
    }
    return latest ? latest->name : NULL;
}

static bool name_is_allowed_for(const struct rules *rules, const char *name, uint16_t port)
{
    for (unsigned i = 0; i < rules->count; i++)
        if (rule_has_name(&rules->list[i], name) && rule_has_port(&rules->list[i], port))
            return true;
    return false;
}

enum rules_verdict rules_judge(struct rules *rules, const struct packet *packet)
{
    if (!rules->count)
        return RULES_ALLOW;
    uint16_t port = packet->destination.port;
    struct address to = address_of(packet->ether_type, packet->destination.address);
    for (unsigned i = 0; i < rules->count; i++)
        if (rule_has_address(&rules->list[i], &to) && rule_has_port(&rules->list[i], port))
            return RULES_ALLOW;
    for (unsigned i = 0; i < rules->learned_count; i++) {
        struct learned_address *known = &rules->learned[i];
        if (address_compare(&known->address, &to) || !name_is_allowed_for(rules, known->name, port))
            continue;
        known->last_use = ++rules->uses;
        /* Whoever owns a name could otherwise point it at the host's own network. */
        return address_is_private(&to) ? RULES_PRIVATE : RULES_ALLOW;
    }
    return RULES_NO_MATCH;
}
