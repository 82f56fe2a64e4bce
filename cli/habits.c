#include "cli/habits.h"

#include <string.h>

enum { WORD_LIMIT = 32 };

struct habit {
    const char *typed, *meaning;
};

static const struct habit synonyms[] = {
    {"ps", "ls"},
    {"list", "ls"},
    {"inspect", "show"},
    {"images", "image ls"},
    {"pull", "image pull"},
    {"rmi", "image rm"},
    {"jobs", "job ls"},
    {"image list", "image ls"},
    {"image inspect", "image show"},
    {"job list", "job ls"},
    {"snapshot list", "snapshot ls"},
    {"token list", "token ls"},
    {"volume list", "volume ls"},
    {"system df", "df"},
    {"system prune", "prune"},
};

static const struct habit command_advice[] = {
    {"attach", "`berth job attach` joins a job, and `berth console` the serial port"},
    {"build", "`berth image build` adds packages or a script to an image"},
    {"commit", "that is `berth image commit`"},
    {"delete", "that is `berth rm`"},
    {"destroy", "that is `berth rm`"},
    {"info", "that is `berth doctor`"},
    {"load", "that is `berth image import`"},
    {"login", "Berth uses the credentials of `docker login`"},
    {"port", "`berth ls` shows the ports"},
    {"reboot", "that is `berth restart`"},
    {"remove", "that is `berth rm`"},
    {"ssh", "`berth shell` gives a prompt"},
    {"unpause", "that is `berth resume`"},
    {"volume create", "a volume is made when --volume first names it"},
};

static const struct habit flag_advice[] = {
    {"-a", "every VM is listed, running or not"},
    {"--all", "every VM is listed, running or not"},
    {"--gpus", "that is --gpu"},
    {"--hostname", "the guest is named after its VM, which --name names"},
    {"--init", "a VM has a first process of its own"},
    {"--mount", "that is -v DIR:GUESTDIR, or -v NAME:GUESTDIR"},
    {"--net", "that is --network"},
    {"--platform", "guests are always linux/amd64"},
    {"--privileged", "root can do everything inside a VM anyway"},
    {"--pull", "`berth image pull` brings an image up to date"},
    {"--restart", "--autostart on starts a VM with the host"},
};

static const char *meaning_of(const struct habit *habits, size_t count, const char *typed)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(habits[i].typed, typed) == 0)
            return habits[i].meaning;
    return NULL;
}

#define MEANING_OF(habits, typed) meaning_of(habits, sizeof(habits) / sizeof *(habits), typed)

const struct command *habit_find_command(char **words, unsigned *count)
{
    char both[2 * WORD_LIMIT];
    snprintf(both, sizeof both, "%s %s", words[0], words[1] ?: "");
    const char *name = MEANING_OF(synonyms, both);
    *count = name ? 2 : 1;
    name = name ?: MEANING_OF(synonyms, words[0]);
    for (const struct command *command = commands; name && command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}

static unsigned least_of(unsigned one, unsigned other)
{
    return one < other ? one : other;
}

/* How many letters must be added, dropped, changed or swapped. */
static unsigned edit_distance(const char *one, const char *other)
{
    unsigned costs[WORD_LIMIT + 1][WORD_LIMIT + 1];
    size_t rows = strnlen(one, WORD_LIMIT), columns = strnlen(other, WORD_LIMIT);
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            unsigned cost = (unsigned)(i + j);
            if (i && j)
                cost = least_of(least_of(costs[i - 1][j], costs[i][j - 1]) + 1,
                                costs[i - 1][j - 1] + (one[i - 1] != other[j - 1]));
            if (i > 1 && j > 1 && one[i - 1] == other[j - 2] && one[i - 2] == other[j - 1])
                cost = least_of(cost, costs[i - 2][j - 2] + 1);
            costs[i][j] = cost;
        }
    }
    return costs[rows][columns];
}

struct guess {
    const char *typed, *best;
    unsigned distance;
};

static void guess_try(struct guess *guess, const char *word)
{
    unsigned distance = edit_distance(guess->typed, word), allowed = strlen(word) > 4 ? 2 : 1;
    if (distance <= allowed && (!guess->best || distance < guess->distance))
        *guess = (struct guess){guess->typed, word, distance};
}

bool habit_advise_command(const char *typed, struct error *error)
{
    const char *advice = MEANING_OF(command_advice, typed);
    struct guess guess = {.typed = typed};
    for (const struct command *command = commands; command->name; command++)
        guess_try(&guess, command->name);
    if (advice)
        return error_append(error, "; %s", advice);
    if (guess.best)
        return error_append(error, "; did you mean `berth %s`?", guess.best);
    return error_append(error, "; see `berth --help`");
}

bool habit_advise_flag(const struct command *command, const char *typed, struct error *error)
{
    const char *advice = MEANING_OF(flag_advice, typed);
    struct guess guess = {.typed = typed + strspn(typed, "-")};
    for (const struct flag *flag = command_flags; flag->name; flag++)
        if (command_has_flag(command, flag))
            guess_try(&guess, flag->name);
    for (const struct flag *flag = machine_flags; flag->name; flag++)
        if (command_lists_machine_flag(command, flag))
            guess_try(&guess, flag->name);
    if (advice && (command->machine_flags || !strcmp(command->name, "ls")))
        return error_append(error, "; %s", advice);
    if (guess.best && strlen(guess.typed) > 1)
        return error_append(error, "; did you mean --%s?", guess.best);
    return error_append(error, "; see `berth %s --help`", command->name);
}
