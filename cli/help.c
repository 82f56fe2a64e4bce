#include <stdio.h>
#include <string.h>

#include "cli/command.h"

enum { TERM_WIDTH = 30 };

static void entry_print(const char *term, const char *meaning)
{
    printf("  %-*s %s\n", TERM_WIDTH, term, meaning);
}

static void flag_print(const struct flag *flag)
{
    char letters[16] = "", term[100];
    for (const char *at = flag->letters; at && *at; at++)
        snprintf(letters + strlen(letters), sizeof letters - strlen(letters), "-%c, ", *at);
    snprintf(term, sizeof term, "%s--%s%s%s%s", letters, flag->name, flag->implied ? "" : " ",
             flag->value ? flag->value : "", flag->shape == FLAG_SINGLE ? "" : " +");
    entry_print(term, flag->help);
}

static void overview_print(const char *group)
{
    puts("Berth runs x86-64 virtual machines.\n\nUsage: berth COMMAND [FLAGS]\n");
    for (const struct command *command = commands; command->name; command++) {
        char term[100];
        snprintf(term, sizeof term, "%s %s", command->name, command->operands);
        if (!group || command_starts_with(command, group))
            entry_print(term, command->summary);
    }
    puts("\n`berth COMMAND --help` lists a command's flags. BERTH_STATE names the state folder;\n"
         "BERTH_URL, BERTH_TOKEN and BERTH_CA name a remote service.");
}

void help_print(const struct command *command, const char *group)
{
    if (!command) {
        overview_print(group);
        return;
    }
    printf("%s.\n\nUsage: berth %s %s%s\n", command->summary, command->name,
           command->flags || command->machine_flags ? "[FLAGS] " : "", command->operands);
    fputs(command->flags ? "\n" : "", stdout);
    for (const struct flag *flag = command_flags; flag->name; flag++) {
        if (command_has_flag(command, flag))
            flag_print(flag);
    }
    if (command->machine_flags) {
        puts("\nMachine flags, with defaults in brackets; those marked + may be repeated:");
        for (const struct flag *flag = machine_flags; flag->name; flag++) {
            if (command_lists_machine_flag(command, flag))
                flag_print(flag);
        }
    }
}
