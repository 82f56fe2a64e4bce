#include <pthread.h>

#include "guest/layer/layer.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void entry_add(struct entry **list, struct entry *entry, const void *key)
{
    pthread_mutex_lock(&lock);
    *entry = (struct entry){*list, key};
    *list = entry;
    pthread_mutex_unlock(&lock);
}

void *entry_find(struct entry *const *list, const void *key)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = *list;
    while (entry && entry->key != key)
        entry = entry->next;
    pthread_mutex_unlock(&lock);
    return entry;
}

void entry_remove(struct entry **list, const struct entry *entry)
{
    pthread_mutex_lock(&lock);
    while (*list != entry)
        list = &(*list)->next;
    *list = entry->next;
    pthread_mutex_unlock(&lock);
}
