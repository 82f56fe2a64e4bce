/* The command line's two tables, commands and flags, and a parsed command. */
#pragma once

#include "cli/client.h"
#include "cli/output.h"
#include "common/agent_protocol.h"

enum { MAX_OPERANDS = 4, EXIT_USAGE = 2, EXIT_NOT_RUN = 125, EXIT_SIGNAL_BASE = 128 };

struct invocation {
    const struct command *command;
    struct client *client;
    const char *operands[MAX_OPERANDS]; /* NULL past the last */
    char **rest;                        /* what follows "--", ending with NULL */
    json_t *names;     /* for "NAME...": the command runs once for each, as its first operand */
    json_t *new_names; /* for "NEW...": all of them */
    json_t *settings;  /* from the machine flags, as the API takes them */
    json_t *options;   /* from the command's own flags, by their field */
    const char *group; /* the first word, for help on the commands that have it */
    bool wants_json, wants_help, is_quiet;
    int exit_code; /* a failure that leaves it at 0 exits with 1 */
};

/* When a setting can be given. A command lists the machine flags whose time is at least its own. */
enum setting_time { NO_SETTINGS, AT_CREATION, WHILE_STOPPED, AT_ANY_TIME };

struct command {
    const char *name;     /* one or two words */
    const char *operands; /* for people and the parser: "NAME [FILE]", "NAME -- CMD..." */
    const char *summary;
    bool (*run)(struct invocation *invocation, struct error *error);
    const char *flags; /* the names of its own flags, each followed by a space; or NULL */
    enum setting_time machine_flags;
};

struct flag {
    const char *name;
    const char *value; /* its placeholder, or NULL for a switch */
    const char *field;
    /* Returns the JSON value, or NULL. For a FLAG_MAP it returns an object with one member, and for
     * a FLAG_LIST it may return several values as an array. */
    json_t *(*parse)(const char *text, struct error *error);
    const char *help;
    enum { FLAG_SINGLE, FLAG_LIST, FLAG_MAP } shape;
    const char *letters;    /* each is a short form */
    const char *synonym;    /* another tool's name for it */
    const char *implied;    /* if set, the value may be left out, and else has to follow "=" */
    enum setting_time time; /* of a machine flag; WHILE_STOPPED if it is left out */
};

/* Each ends with an entry that has no name. */
extern const struct command commands[];
extern const struct flag machine_flags[], command_flags[];

/* Tells the user if a VM that has just started got software for a GPU or for the hypervisor. */
void fallbacks_warn(json_t *vm);

/* Prints a line for each of an engine's fallbacks, if it has any. */
void engine_fallbacks_print(json_t *engine, int indent);

/* Tells the user if the host's firewall may hide a port that the command has published. */
void firewall_warn(const struct invocation *invocation);

bool command_starts_with(const struct command *command, const char *word);
bool command_has_flag(const struct command *command, const struct flag *flag);

/* The command's flag for "-x" or "--name", or NULL. `*is_setting` is set for a machine flag. */
const struct flag *command_find_flag(const struct command *command, const char *word,
                                     bool *is_setting);

/* The command that `words` begin with, or NULL. `*count` is how many words name it. */
const struct command *command_find(char **words, unsigned *count);

/* For help and completion. The parser takes the other machine flags too, as the service explains
 * best why it refuses them. */
bool command_lists_machine_flag(const struct command *command, const struct flag *flag);

/* `arguments` follow the program's name and end with NULL. Fails with the code "usage". */
bool invocation_parse(struct invocation *invocation, char **arguments, struct error *error);

/* Without a command, for all that have the first word `group`, or for all if that is NULL too. */
void help_print(const struct command *command, const char *group);

/* `words` follow the program's name; the last is being typed. */
void completions_print(char **words, int count);

/* Calls a route below the VM that the first operand names. */
json_t *invocation_call_vm(struct invocation *invocation, const char *method, const char *action,
                           json_t *query, json_t *body, struct error *error);

/* A call that may write the VM's memory, and so shows that progress. */
json_t *invocation_call_saving(struct invocation *invocation, const char *action, json_t *body,
                               struct error *error);

/* The same as a whole command. */
bool invocation_post_saving(struct invocation *invocation, const char *action, json_t *body,
                            struct error *error);

/* Ends a command that prints its reply only for --json. Consumes it; false for NULL. */
bool invocation_finish(struct invocation *invocation, json_t *reply);

/* Prints `list` as --json or --quiet ask, or else `rows` as a table. */
void invocation_print_list(struct invocation *invocation, json_t *list, json_t *rows,
                           const struct column *columns);

/* The same for /v1/COLLECTION. `add_cells`, if given, adds members to each row of the table. */
bool invocation_list(struct invocation *invocation, const char *collection,
                     const struct column *columns, void (*add_cells)(json_t *row),
                     struct error *error);

/* Ends a command that shows its reply to people too. */
bool invocation_show(struct invocation *invocation, json_t *reply);

/* Passes every key on standard input through, until uv_tty_reset_mode() or a fatal signal. */
void terminal_make_raw(void);

#define SHELL_FLAGS "env env-file user dir "
#define EXEC_FLAGS SHELL_FLAGS "tty interactive no-input detach timeout "

struct resume_point;

/* Runs `rest` in a VM, as EXEC_FLAGS say, and sets the exit code. It returns after signals too.
 * `program` is AGENT_PROGRAM_GIVEN or AGENT_PROGRAM_ENTRYPOINT. */
bool exec_in_vm(struct invocation *invocation, const char *name, enum agent_program program,
                struct resume_point *saved_at, struct error *error);

/* A stream to a VM's agent, by the route "exec" or "copy"; or -1. */
uv_file agent_open(struct client *client, const char *name, const char *route, struct error *error);

struct copy_request {
    const char *vm, *source, *destination;
    bool is_to_guest;
    const char *new_name; /* what the source is called in the guest's folder; NULL keeps its name */
};

/* As `berth cp` does. */
bool copy_files(struct client *service, const struct copy_request *request, struct error *error);

/* Spells a path of this host with "/", and expands ~, which Windows' shells leave as it is. */
struct path copy_local_path(const char *operand);

/* Turns ERR_AGENT_LOST into ERR_NO_SERVICE, and returns false. The service ends every agent stream
 * with a last frame, so a stream that breaks without one means that the service was lost. */
bool exec_explain(struct error *error);

/* The command's flags are the rest of the request. Consumes `source`. */
bool image_create(struct invocation *invocation, const char *name, const char *field,
                  json_t *source, struct error *error);

/* Makes the first operand the image in the settings, and builds or pulls it if it is not stored. */
bool image_provide(struct invocation *invocation, struct error *error);

/* If the settings' image is a reference to a container image, pulls that unless it is stored, and
 * puts the stored image's name in its place. */
bool image_provide_container(struct invocation *invocation, struct error *error);

/* The stored image's name, for a name or a reference. */
struct path image_name_of(const char *text);
json_t *image_get(struct client *client, const char *name, struct error *error);

/* Docker's credentials for a registry, as the API takes them; NULL for none. */
json_t *credentials_find(const char *registry);

/* Runs `work` on a new VM with the settings, and then removes the VM. A process can call it only
 * once. */
typedef bool vm_work(struct invocation *invocation, const char *vm, struct error *error);
bool run_in_new_vm(struct invocation *invocation, vm_work *work, struct error *error);

/* A file installed with Berth, below share/berth. */
struct path data_path(const char *name);

/* A text file without its byte-order mark, for free(); or NULL. */
char *file_load_text(const char *path, size_t limit, struct error *error);

/* Cuts `text` at its last `separator`, and returns what followed, or NULL. */
char *text_cut_tail(char *text, char separator);

/* Parsers for flags' values. */
typedef json_t *value_parser(const char *text, struct error *error);
value_parser parse_text, parse_integer, parse_path, parse_name_or_path, parse_on_off;
value_parser parse_script, parse_pair, parse_cpu_feature, parse_disk, parse_file_base64,
    parse_text_file;
value_parser parse_line_file, parse_publish, parse_share, parse_volume, parse_variable,
    parse_variable_file;
value_parser parse_join, parse_copy_in, parse_copy_out, parse_signal;

typedef bool command_runner(struct invocation *invocation, struct error *error);
command_runner run_create, run_run, run_set, run_action, run_wait, run_remove, run_list, run_show;
command_runner run_snapshot_take, run_snapshot_restore, run_snapshot_list, run_snapshot_remove;
command_runner run_save, run_fork, run_clone, run_export, run_import, run_verify;
command_runner run_exec, run_copy, run_list_live, run_restart, run_rename, run_version;
command_runner run_job_list, run_job_logs, run_job_attach, run_job_wait, run_job_kill;
command_runner run_image_push, run_space, run_prune, run_volume_list, run_volume_remove;
command_runner run_network_create, run_network_list, run_network_show, run_network_remove;
command_runner run_logs, run_console, run_keys, run_screenshot, run_stats, run_doctor, run_selftest;
command_runner run_image_build, run_image_pull, run_image_import, run_image_commit;
command_runner run_token_create, run_token_local, run_token_list, run_token_remove, run_host_save,
    run_events;
command_runner run_image_list, run_image_show, run_image_export, run_image_remove;

/* Adds this process's proxy to a request for a local service. */
void proxy_pass(const struct client *client, json_t *request, bool is_https);
