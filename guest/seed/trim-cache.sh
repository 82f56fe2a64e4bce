#!/bin/sh
# Berth runs this before it saves a guest that has much on the GPU. The files that went there are
# then still in the page cache, and would be saved a second time.
set -eu

least_kib=262144

# Prints the KiB of files that are cached, clean and not mapped.
unused_cache() {
    total=0
    while read -r name kib _; do
        case $name in
        'Active(file):' | 'Inactive(file):') total=$((total + kib)) ;;
        Mapped: | Dirty:) total=$((total - kib)) ;;
        esac
    done </proc/meminfo
    echo "$total"
}

before=$(unused_cache)
[ "$before" -ge "$least_kib" ] || exit 0
echo 1 >/proc/sys/vm/drop_caches
freed=$((before - $(unused_cache)))
[ "$freed" -gt 0 ] || exit 0

# Free pages keep their bytes, and Linux takes half a minute to report them. It hands out first what
# it freed last, so a buffer of the same size gets those pages, and zeros are not saved. If memory
# runs short meanwhile, it is this script that goes.
echo 1000 >/proc/self/oom_score_adj
exec dd if=/dev/zero of=/dev/null bs="${freed}k" count=1 iflag=fullblock 2>/dev/null
