/* Which of this process's variables another process gets. Whoever started this one may be a CI job
 * with secrets in its environment, and a guest may take over its worker. */
#pragma once

/* Each gets the variables of those before it, and more. */
enum environment_user {
    ENVIRONMENT_WORKER,
    ENVIRONMENT_DAEMON, /* one that the command line starts, and that outlives its caller */
    ENVIRONMENT_HELPER, /* a recipe, or another program that ends with the daemon */
};

/* NAME=VALUE strings and then NULL, all in one block to free(). NULL if memory has run out. */
char **environment_select(enum environment_user user);
