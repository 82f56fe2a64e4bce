#include "api/http/request_head.h"

#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/http/problem.h"
#include "common/members.h"

const char *request_head_bearer(const char *authorization)
{
    static const char scheme[] = "Bearer ";
    const char *text = authorization + strspn(authorization, " \t");
    if (strncasecmp(text, scheme, strlen(scheme)) != 0)
        return "";
    text += strlen(scheme);
    return text + strspn(text, " ");
}

static void line_take(struct request_head *head, const char *start, size_t length)
{
    static const char name[] = "Authorization:";
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)length, start);
    if (strncasecmp(line, name, strlen(name)) == 0)
        snprintf(head->secret, sizeof head->secret, "%s", request_head_bearer(line + strlen(name)));
}

bool request_head_read(struct request_head *head, const char *bytes, size_t size)
{
    for (; head->scanned < size; head->scanned++) {
        if (bytes[head->scanned] != '\n')
            continue;
        size_t start = head->line_start, end = head->scanned;
        end -= end > start && bytes[end - 1] == '\r';
        if (end == start)
            return true;
        line_take(head, bytes + start, end - start);
        head->line_start = head->scanned + 1;
    }
    return false;
}

bool request_head_too_large(struct error *error)
{
    return error_set(error, ERR_HEADERS_TOO_LARGE, "a request's line and headers may have %d KiB",
                     REQUEST_HEAD_LIMIT >> 10);
}

json_t *request_head_refusal(const struct error *error)
{
    json_t *problem = problem_create(error, 0);
    unsigned status = (unsigned)member_number(problem, "status");
    char *body = json_dumps(problem, JSON_INDENT(2));
    json_decref(problem);
    if (!body)
        return NULL;
    json_t *reply = json_sprintf(
        "HTTP/1.1 %u %s\r\nConnection: close\r\n%sContent-Type: " TYPE_PROBLEM
        "\r\nContent-Length: %u\r\n\r\n%s\n",
        status, MHD_get_reason_phrase_for(status),
        status == MHD_HTTP_UNAUTHORIZED ? "WWW-Authenticate: " BEARER_CHALLENGE "\r\n" : "",
        (unsigned)strlen(body) + 1, body);
    free(body);
    return reply;
}
