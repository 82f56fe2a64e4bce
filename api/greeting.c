#include "api/greeting.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/exchange.h"
#include "api/gate.h"

const char *greeting_bearer(const char *authorization)
{
    static const char scheme[] = "Bearer ";
    const char *text = authorization + strspn(authorization, " \t");
    if (strncasecmp(text, scheme, strlen(scheme)) != 0)
        return "";
    text += strlen(scheme);
    return text + strspn(text, " ");
}

static void line_take(struct greeting *greeting, const char *start, size_t length)
{
    static const char name[] = "Authorization:";
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)length, start);
    if (strncasecmp(line, name, strlen(name)) == 0)
        snprintf(greeting->secret, sizeof greeting->secret, "%s",
                 greeting_bearer(line + strlen(name)));
}

bool greeting_read(struct greeting *greeting, const char *bytes, size_t size)
{
    for (; greeting->scanned < size; greeting->scanned++) {
        if (bytes[greeting->scanned] != '\n')
            continue;
        size_t start = greeting->line_start, end = greeting->scanned;
        end -= end > start && bytes[end - 1] == '\r';
        if (end == start)
            return true;
        line_take(greeting, bytes + start, end - start);
        greeting->line_start = greeting->scanned + 1;
    }
    return false;
}

bool greeting_too_large(struct error *error)
{
    return error_set(error, ERR_HEADERS_TOO_LARGE, "a request's line and headers may have %d KiB",
                     GATE_HEAD_LIMIT >> 10);
}

json_t *greeting_refusal(const struct error *error)
{
    json_t *problem = problem_create(error);
    unsigned status = (unsigned)json_integer_value(json_object_get(problem, "status"));
    char *body = json_dumps(problem, JSON_INDENT(2));
    json_decref(problem);
    if (!body)
        return NULL;
    json_t *reply = json_sprintf(
        "HTTP/1.1 %u %s\r\nConnection: close\r\n%sContent-Type: " TYPE_PROBLEM
        "\r\nContent-Length: %u\r\n\r\n%s\n",
        status, MHD_get_reason_phrase_for(status),
        status == MHD_HTTP_UNAUTHORIZED ? "WWW-Authenticate: " GREETING_CHALLENGE "\r\n" : "",
        (unsigned)strlen(body) + 1, body);
    free(body);
    return reply;
}
