/* Makes the system calls that it reads, one to a line, for system_calls.py.
 *
 * A line is the call's number and its arguments: a number, "<" and a buffer in hexadecimal, or ">"
 * and one that the call may change. The reply is the result or the negated errno, and then each
 * buffer of the last kind. SIGALRM interrupts a call. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORDS_MAX = 7 };

static const char DIGITS[] = "0123456789abcdef";

struct argument {
    long value;
    unsigned char *buffer;
    size_t reply_size;
};

static struct argument parse(const char *word)
{
    if (*word != '<' && *word != '>')
        return (struct argument){.value = strtol(word, NULL, 10)};
    size_t size = strlen(word + 1) / 2;
    unsigned char *buffer = calloc(size + 1, 1); /* with a terminator, for paths */
    if (!buffer)
        abort();
    for (size_t i = 0; i < size * 2; i++)
        buffer[i / 2] = buffer[i / 2] << 4 | (strchr(DIGITS, word[1 + i]) - DIGITS);
    return (struct argument){(long)buffer, buffer, *word == '>' ? size : 0};
}

static void serve(char *line)
{
    struct argument words[WORDS_MAX] = {0};
    for (unsigned i = 0; i < WORDS_MAX && line; i++)
        words[i] = parse(strsep(&line, " "));
    long result = syscall(words[0].value, words[1].value, words[2].value, words[3].value,
                          words[4].value, words[5].value, words[6].value);
    printf("%ld", result == -1 ? -errno : result);
    for (struct argument *word = words; word < words + WORDS_MAX; word++) {
        if (word->reply_size)
            putchar(' ');
        for (size_t i = 0; i < word->reply_size; i++) {
            putchar(DIGITS[word->buffer[i] >> 4]);
            putchar(DIGITS[word->buffer[i] & 15]);
        }
        free(word->buffer);
    }
    putchar('\n');
    fflush(stdout);
}

static void interrupt(int number)
{
    (void)number;
}

int main(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0) {
        line[strcspn(line, "\n")] = 0;
        serve(line);
    }
    free(line);
    return 0;
}
