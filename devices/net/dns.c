#include "devices/net/dns.h"

#include <stdlib.h>
#include <string.h>

#include "host/net.h"

#define LOOKUPS_MAX 64

struct task {
    struct dns_lookup lookup; /* first, so that freeing it frees the task */
    struct dns *dns;
    uv_thread_t thread;
    struct task *next_done;
};

struct dns {
    uv_mutex_t lock;
    struct dns_resolver resolver;
    void (*answered)(void *context); /* NULL once destroyed */
    void *context;
    unsigned count; /* of the tasks that have not been collected */
    struct task *done;
};

/* Both families are asked for, or a name with only one would seem not to exist in the other. */
static int host_look_up(const char *name, struct addrinfo **addresses)
{
    uv_loop_t loop;
    uv_getaddrinfo_t request = {0};
    int status = uv_loop_init(&loop);
    if (status)
        return status;
    struct addrinfo hints = {.ai_flags = AI_CANONNAME, .ai_socktype = SOCK_STREAM};
    status = uv_getaddrinfo(&loop, &request, NULL, name, NULL, &hints);
    uv_loop_close(&loop);
    *addresses = request.addrinfo;
    return status;
}

const struct dns_resolver dns_host_resolver = {host_look_up, uv_freeaddrinfo, host_dns_exchange};

struct dns *dns_create(const struct dns_resolver *resolver, void (*answered)(void *context),
                       void *context)
{
    struct dns *dns = calloc(1, sizeof *dns);
    if (!dns)
        return NULL;
    uv_mutex_init(&dns->lock);
    dns->resolver = *resolver;
    dns->answered = answered;
    dns->context = context;
    return dns;
}

/* Frees `dns` once it has been destroyed and its last look-up has ended. */
static void dns_unlock(struct dns *dns)
{
    bool is_last = !dns->answered && !dns->count;
    uv_mutex_unlock(&dns->lock);
    if (is_last) {
        uv_mutex_destroy(&dns->lock);
        free(dns);
    }
}

/* Needs the lock. Joining cannot deadlock, as a task on the list has already released it. */
static struct task *done_take(struct dns *dns)
{
    struct task *task = dns->done;
    if (!task)
        return NULL;
    dns->done = task->next_done;
    dns->count--;
    uv_thread_join(&task->thread);
    return task;
}

void dns_destroy(struct dns *dns)
{
    uv_mutex_lock(&dns->lock);
    while (dns->done)
        free(done_take(dns));
    dns->answered = NULL;
    dns_unlock(dns);
}

static void addresses_add(struct dns_lookup *lookup, const struct addrinfo *found)
{
    uint16_t type = lookup->query.type;
    if (found && found->ai_canonname && strcasecmp(found->ai_canonname, lookup->query.name) != 0)
        dns_answer_add_alias(&lookup->answer, found->ai_canonname);
    for (; found; found = found->ai_next) {
        const struct sockaddr_in *ipv4 = (const void *)found->ai_addr;
        const struct sockaddr_in6 *ipv6 = (const void *)found->ai_addr;
        if (found->ai_family == AF_INET && type == DNS_TYPE_A)
            dns_answer_add_address(&lookup->answer, type, &ipv4->sin_addr);
        if (found->ai_family == AF_INET6 && type == DNS_TYPE_AAAA)
            dns_answer_add_address(&lookup->answer, type, &ipv6->sin6_addr);
    }
}

static void addresses_look_up(struct dns_lookup *lookup, const struct dns_resolver *resolver)
{
    struct addrinfo *found = NULL;
    int status = resolver->look_up(lookup->query.name, &found);
    enum dns_code code = status == UV_EAI_NONAME             ? DNS_NO_SUCH_NAME
                         : status && status != UV_EAI_NODATA ? DNS_SERVER_FAILURE
                                                             : DNS_FOUND;
    dns_answer_begin(&lookup->answer, &lookup->query, code);
    if (!status) {
        addresses_add(lookup, found);
        resolver->release(found);
    }
    dns_answer_end(&lookup->answer, &lookup->query);
}

static void query_forward(struct dns_lookup *lookup, const struct dns_resolver *resolver)
{
    const struct dns_query *query = &lookup->query;
    struct dns_answer *answer = &lookup->answer;
    int size = resolver->exchange(query->message, query->size, answer->message, DNS_ANSWER_MAX);
    if (size >= (int)query->question_end) {
        answer->size = (size_t)size;
        return;
    }
    dns_answer_begin(answer, query, DNS_SERVER_FAILURE);
    dns_answer_end(answer, query);
}

static void task_run(void *argument)
{
    struct task *task = argument;
    struct dns *dns = task->dns;
    const struct dns_query *query = &task->lookup.query;
    if (query->is_plain && (query->type == DNS_TYPE_A || query->type == DNS_TYPE_AAAA))
        addresses_look_up(&task->lookup, &dns->resolver);
    else
        query_forward(&task->lookup, &dns->resolver);
    uv_mutex_lock(&dns->lock);
    if (dns->answered) {
        task->next_done = dns->done;
        dns->done = task;
        dns->answered(dns->context);
    } else {
        dns->count--;
        free(task);
    }
    dns_unlock(dns);
}

bool dns_ask(struct dns *dns, const struct dns_query *query, const struct packet *reply)
{
    uv_mutex_lock(&dns->lock);
    struct task *task = dns->count < LOOKUPS_MAX ? malloc(sizeof *task) : NULL;
    if (task) {
        task->dns = dns;
        task->lookup.query = *query;
        task->lookup.reply = *reply;
    }
    bool is_asked = task && uv_thread_create(&task->thread, task_run, task) == 0;
    dns->count += is_asked;
    uv_mutex_unlock(&dns->lock);
    if (!is_asked)
        free(task);
    return is_asked;
}

struct dns_lookup *dns_collect(struct dns *dns)
{
    uv_mutex_lock(&dns->lock);
    struct task *task = done_take(dns);
    uv_mutex_unlock(&dns->lock);
    return task ? &task->lookup : NULL;
}
