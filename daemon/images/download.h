/* Files from HTTP and HTTPS servers. */
#pragma once

#include "daemon/service/service.h"

/* Where the parts of downloads that broke off stay, in the state folder. */
#define DOWNLOADS_FOLDER "downloads"

/* What the server said last. */
struct download_reply {
    long status;
    bool lacks_tls;       /* it speaks something else on that port */
    bool was_redirected;  /* so the status may be another server's */
    bool has_advanced;    /* more of the file has come */
    char challenge[2048]; /* WWW-Authenticate */
    char location[4096];  /* absolute; where an upload goes on */
};

struct download_options {
    const char *proxy, *no_proxy; /* NULL leaves it to the daemon's environment */
    struct caller *caller;        /* gets the progress, and stops the download by leaving */

    /* All that follows may be left out. */
    const char *message; /* for the progress */
    const char *authorization,
        *accept;              /* whole header lines; the first is for the URL's host only */
    const char *form;         /* makes it a POST, which follows no redirect */
    const char *method;       /* HEAD, or another that sends the body and follows no redirect */
    const char *content_type; /* a whole header line */
    const void *body;
    size_t body_size;
    uint64_t limit;                     /* in bytes */
    bool needs_https, may_use_loopback; /* the second lets plain HTTP pass there */
    struct download_reply *reply;
};

/* Completes `file`, which holds nothing or what an earlier call left. `version_path` is a small
 * file that remembers which version of the server's file that was; NULL if it never changes. */
bool download_file(const char *url, uv_file file, const char *version_path,
                   const struct download_options *options, struct error *error);

/* Needs a limit. Returns the bytes with a NUL after them, for free(), or NULL. */
char *download_bytes(const char *url, const struct download_options *options, size_t *size,
                     struct error *error);

/* Fails if the options forbid plain HTTP there. */
bool download_check_url(const char *url, const struct download_options *options,
                        struct error *error);

/* The URL of a file in the same folder as `url`; empty if there is none. */
struct path url_beside(const char *url, const char *name);

struct path url_unescape(const char *text);

bool url_is_loopback(const char *url);

/* Whether the two have the same scheme, host and port. */
bool urls_share_origin(const char *one, const char *other);
