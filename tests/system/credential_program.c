/* A docker-credential-NAME that notes its question in the file "asked", and prints the file
 * "answer". It fails unless that is JSON. */
#include <stdio.h>
#include <string.h>

static int bytes_copy(FILE *from, FILE *to)
{
    int last = 0;
    for (int byte; (byte = getc(from)) != EOF; last = byte)
        (void)putc(byte, to);
    return last;
}

int main(int count, char **arguments)
{
    FILE *asked = fopen("asked", "wb"), *answer = fopen("answer", "rb");
    if (count != 2 || strcmp(arguments[1], "get") != 0 || !asked || !answer)
        return 2;
    bytes_copy(stdin, asked);
    return bytes_copy(answer, stdout) != '}';
}
