/* How flags are spelled. What values are allowed is the service's to say. */
#include "cli/command.h"

const struct flag machine_flags[] = {
    {"image", "NAME|FILE", "image", parse_name_or_path,
     .help = "boot disk, copy-on-write: the file is never written"},
    {"controller", "nvme|scsi", "controller", parse_text, .help = "for the boot disk (nvme)"},
    {"cache", "on|off", "cache", parse_on_off, .help = "host cache for the boot disk (off)"},
    {"disk-size", "SIZE", "disk_size", parse_text, .help = "grow the boot disk, such as to 20G"},
    {"disk", "FILE[,OPTION]...", "disks", parse_disk, .shape = FLAG_LIST,
     .help = "written in place; controller=, cache=, format=, readonly"},
    {"allow-backing", "DIR", "allow_backing", parse_path,
     .help = "follow backing files that lie in this folder"},
    {"kernel", "FILE", "kernel", parse_path, .help = "boot this kernel directly"},
    {"initrd", "FILE", "initrd", parse_path, .help = "with this initial RAM disk"},
    {"append", "TEXT", "append", parse_text, .help = "and this command line"},
    {"cpus", "N", "cpus", parse_integer, .help = "virtual CPUs (1)"},
    {"memory", "SIZE", "memory", parse_text, .help = "such as 512M or 2G (1G)"},
    {"engine", "auto|whp|kvm|soft", "engine", parse_text, .help = "what runs the vCPUs (auto)"},
    {"cpu-feature", "NAME=on|off", "cpu_features", parse_cpu_feature, .shape = FLAG_MAP,
     .help = "a feature, or a level such as x86-64-v3"},
    {"on-reboot", "restart|stop", "on_reboot", parse_text,
     .help = "what a guest's reboot does (restart)"},
    {"label", "KEY=VALUE", "labels", parse_pair, .shape = FLAG_MAP,
     .help = "a note of your own; KEY alone removes it"},
    {"ttl", "TIME", "ttl", parse_text, .help = "remove the VM this long from now, such as 30m"},
    {0},
};

const struct flag command_flags[] = {
    {"json", NULL, "json", .help = "print the service's reply as JSON"},
    {"quiet", NULL, "quiet", .letter = 'q', .help = "print only the names"},
    {"force", NULL, "force", .letter = 'f', .help = "even if it is running"},
    {"follow", NULL, "follow", .letter = 'f', .help = "go on until the VM stops"},
    {"previous", NULL, "previous", .help = "of the start before the latest"},
    {"timeout", "TIME", "timeout", parse_text, .help = "give up after this long, such as 90s"},
    {"for", "stopped", "for", parse_text, .help = "until it is off or saved"},
    {"log", "TEXT", "log", parse_text, .help = "until the serial log contains the text"},
    {"format", "FORMAT", "format", parse_text, .help = "raw, qcow2, vdi, vmdk, vhd or vhdx"},
    {"allow-backing", "DIR", "allow_backing", parse_path,
     .help = "follow backing files that lie in this folder"},
    {0},
};
