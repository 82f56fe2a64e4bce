#include "cli/habits.h"

#include <string.h>

#include "common/text.h"

enum { WORD_LIMIT = 32 };

struct habit {
    const char *typed, *meaning;
};

static const struct habit synonyms[] = {
    {"list", "ls"},
    {"inspect", "show"},
    {"images", "image ls"},
    {"pull", "image pull"},
    {"rmi", "image rm"},
    {"jobs", "job ls"},
    {"container ls", "ps"},
    {"container inspect", "show"},
    {"image list", "image ls"},
    {"image inspect", "image show"},
    {"snapshots", "snapshot ls"},
    {"volumes", "volume ls"},
    {"image remove", "image rm"},
    {"job list", "job ls"},
    {"snapshot list", "snapshot ls"},
    {"token list", "token ls"},
    {"volume list", "volume ls"},
    {"networks", "network ls"},
    {"network list", "network ls"},
    {"network inspect", "network show"},
    {"system df", "df"},
    {"system prune", "prune"},
};

static const struct habit command_advice[] = {
    {"-v", "that is `berth version`"},
    {"attach", "`berth job attach` joins a job, and `berth console` the serial port"},
    {"build", "`berth image build` adds packages or a script to an image"},
    {"commit", "that is `berth image commit`"},
    {"delete", "that is `berth rm`"},
    {"destroy", "that is `berth rm`"},
    {"image load", "that is `berth image import`"},
    {"image prune", "that is `berth prune --images`"},
    {"image save", "that is `berth image export`"},
    {"info", "that is `berth doctor`"},
    {"load", "that is `berth image import`"},
    {"login", "Berth uses the credentials of `docker login`"},
    {"network connect", "that is `berth set NAME --join NETWORK`"},
    {"network disconnect", "`berth set NAME --join=` leaves all networks"},
    {"port", "`berth ls` shows the ports"},
    {"reboot", "that is `berth restart`"},
    {"remove", "that is `berth rm`"},
    {"ssh", "`berth shell` gives a prompt"},
    {"top", "`berth exec NAME ps` lists the guest's processes"},
    {"unpause", "that is `berth resume`"},
    {"volume create", "a volume is made when --volume first names it"},
    {"volume prune", "that is `berth prune --volumes`"},
};

/* For the commands that make or change a VM. */
static const struct habit machine_flag_advice[] = {
    {"-P", "-p GUESTPORT publishes a port on a free one of the host"},
    {"--cap-add", "root can do everything inside a VM anyway"},
    {"--expose", "-p GUESTPORT publishes a port on a free one of the host"},
    {"--gpus", "that is --gpu"},
    {"--hostname", "the guest is named after its VM"},
    {"--init", "a VM has a first process of its own"},
    {"--mount", "that is -v DIR:GUESTDIR, or -v NAME:GUESTDIR"},
    {"--net", "that is --network, or --join for a named one"},
    {"--network-alias", "that is --join NETWORK,alias=NAME"},
    {"--platform", "guests are always linux/amd64"},
    {"--privileged", "root can do everything inside a VM anyway"},
    {"--pull", "`berth image pull` brings an image up to date"},
    {"--restart", "--autostart on starts a VM with the host"},
    {"--security-opt", "root can do everything inside a VM anyway"},
};

static const struct habit flag_advice[] = {
    {"create --name", "the name is the operand: berth create NAME --image IMAGE"},
    {"image rm --force", "it needs none, as an image's VMs keep working"},
    {"image rm -f", "it needs none, as an image's VMs keep working"},
    {"kill --signal", "`berth job kill --signal` sends one to a job"},
    {"kill -s", "`berth job kill --signal` sends one to a job"},
    {"ls --all", "it lists every VM anyway"},
    {"ls -a", "it lists every VM anyway"},
    {"prune --all", "--images and --volumes make it delete more"},
    {"prune --force", "it asks no question anyway"},
    {"prune -a", "--images and --volumes make it delete more"},
    {"prune -f", "it asks no question anyway"},
    {"ps --filter", "`berth ls` takes --label and --state"},
    {"ps --format", "--json is for programs"},
    {"restart -t", "that is --timeout"},
    {"show --format", "--json is for programs"},
    {"show -f", "--json is for programs"},
    {"stop -t", "that is --timeout"},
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
    if (strcmp(words[0], "container") != 0)
        return NULL;
    const struct command *command = command_find(words + 1, count);
    ++*count;
    return command;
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
    const char *best;
    unsigned distance;
};

static void guess_try(struct guess *guess, const char *typed, const char *word)
{
    unsigned distance = edit_distance(typed, word), allowed = strlen(word) > 4 ? 2 : 1;
    if (distance <= allowed && (!guess->best || distance < guess->distance))
        *guess = (struct guess){word, distance};
}

bool habit_advise_command(char **words, struct error *error)
{
    char both[2 * WORD_LIMIT];
    snprintf(both, sizeof both, "%s %s", words[0], words[1] ?: "");
    const char *advice = MEANING_OF(command_advice, both) ?: MEANING_OF(command_advice, words[0]);
    if (advice)
        return error_append(error, "; %s", advice);
    if (*words[0] == '-')
        return error_append(error, "; flags follow the command");
    struct guess guess = {0};
    for (const struct command *command = commands; command->name; command++)
        guess_try(&guess, strchr(command->name, ' ') ? both : words[0], command->name);
    if (guess.best)
        return error_append(error, "; did you mean `berth %s`?", guess.best);
    return error_append(error, "; see `berth --help`");
}

bool habit_advise_flag(const struct command *command, const char *typed, struct error *error)
{
    char both[3 * WORD_LIMIT];
    snprintf(both, sizeof both, "%s %s", command->name, typed);
    const char *advice = MEANING_OF(flag_advice, both), *name = typed + strspn(typed, "-");
    if (!advice && command->machine_flags)
        advice = MEANING_OF(machine_flag_advice, typed);
    if (advice)
        return error_append(error, "; %s", advice);
    struct guess guess = {0};
    for (const struct flag *flag = command_flags; flag->name; flag++)
        if (command_has_flag(command, flag))
            guess_try(&guess, name, flag->name);
    for (const struct flag *flag = machine_flags; flag->name; flag++)
        if (command_lists_machine_flag(command, flag))
            guess_try(&guess, name, flag->name);
    if (guess.best && strlen(name) > 1)
        return error_append(error, "; did you mean --%s?", guess.best);
    return error_append(error, "; see `berth %s --help`", command->name);
}

static bool shares_a_file(json_t *settings)
{
    json_t *shares = json_object_get(settings, "shares");
    for (size_t i = 0; i < json_array_size(shares); i++) {
        const char *path = text_member(json_array_get(shares, i), "folder", "");
        uv_stat_t status;
        if (file_stat(path, &status, &(struct error){0}) && (status.st_mode & S_IFMT) == S_IFREG)
            return true;
    }
    return false;
}

void habit_advise_failure(const struct invocation *invocation, struct error *error)
{
    const char *operand = invocation->operands[0] ?: "", *slash = strchr(operand, '/');
    /* To Docker's users, a VM and its job are one thing. */
    if (error->code == ERR_INVALID_NAME && slash && agent_job_id_is_valid(slash + 1))
        error_set(error, ERR_INVALID_NAME,
                  "%.200s is a job, which `berth job logs`, `attach`, `wait` and `kill` take; its "
                  "VM is %.*s",
                  operand, (int)(slash - operand), operand);
    if (error->code == ERR_FILE_UNAVAILABLE && shares_a_file(invocation->settings))
        error_append(error, "; share the folder that it is in, or use `berth run --copy-in`");
    if (error->code == ERR_FILE_NOT_FOUND && invocation->command->run == run_run && slash &&
        slash != operand && !strpbrk(operand, ".:") && !file_exists(operand))
        error_append(error, "; a container image needs its tag, as in %s:latest", operand);
}
