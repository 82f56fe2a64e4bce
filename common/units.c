#include "common/units.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define LARGEST_AMOUNT 0x1p62

/* Digits with an optional fraction. strtod() would also take signs, exponents and "nan". */
static bool number_parse(const char **text, double *number)
{
    const char *at = *text;
    if (!isdigit((unsigned char)*at))
        return false;
    for (*number = 0; isdigit((unsigned char)*at); at++)
        *number = *number * 10 + (*at - '0');
    if (at[0] == '.' && isdigit((unsigned char)at[1])) {
        double weight = 1;
        for (at++; isdigit((unsigned char)*at); at++) {
            weight /= 10;
            *number += (*at - '0') * weight;
        }
    }
    *text = at + (*at == ' ');
    return true;
}

static bool amount_round(double amount, int64_t *whole)
{
    if (amount >= LARGEST_AMOUNT)
        return false;
    *whole = (int64_t)amount;
    *whole += amount - (double)*whole >= 0.5;
    return true;
}

bool size_parse(const char *text, int64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    double amount;
    if (!number_parse(&text, &amount))
        return false;
    const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    if (prefix) {
        amount *= (double)(INT64_C(1024) << 10 * (prefix - prefixes));
        text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
    }
    return (!*text || strcasecmp(text, "B") == 0) && amount_round(amount, bytes);
}

bool duration_parse(const char *text, int64_t *seconds)
{
    static const char units[] = "smhd";
    static const int lengths[] = {1, 60, 3600, 86400};
    double total = 0;
    do {
        double amount;
        if (!number_parse(&text, &amount))
            return false;
        const char *unit = *text ? strchr(units, tolower((unsigned char)*text++)) : units;
        if (!unit)
            return false;
        total += amount * lengths[unit - units];
    } while (*text);
    return amount_round(total, seconds);
}
