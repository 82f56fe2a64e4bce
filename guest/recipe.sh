# shellcheck shell=sh
# What the recipes share. A recipe fills the folder it is given with `disk`, `kernel`, `initrd`
# and `append`, the kernel command line. It needs no privileges.

guest=$(realpath "$(dirname "$0")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/berth/guests
output=${1:?name the folder to fill}
PATH=$PATH:/usr/sbin:/sbin
umask 022
mkdir -p "$output" "$cache"

# cached NAME KEY COMMAND...: sets $built to a folder that `COMMAND... FOLDER` filled, now or in
# the last week, so that its packages have recent security updates. It is this recipe's to read
# until the next call.
cached() {
    built=$cache/$1-$(printf %s "$2" | sha256sum | cut -c1-12)
    shift 2
    exec 7>"$built.lock"
    flock 7
    if [ ! -d "$built" ] || [ -n "$(find "$built" -maxdepth 0 -mtime +6)" ]; then
        rm -rf "$built.partial"
        mkdir "$built.partial"
        "$@" "$built.partial"
        rm -rf "$built.old"
        [ ! -d "$built" ] || mv "$built" "$built.old"
        touch "$built.partial" # unpacking a package gives the folder the date of the package
        mv "$built.partial" "$built"
        rm -rf "$built.old"
    fi
}

# add_files TREE: copies a tree into the disk's root file system, as root's.
add_files() {
    (cd "$1" && find . -mindepth 1 \( -type d -printf 'mkdir "/%P"\n' \
        -o -type l -printf 'rm "/%P"\nsymlink "/%P" "%l"\n' \
        -o -printf 'rm "/%P"\ncd "/%h"\nwrite "%P" "%f"\n' \)) >"$output/commands"
    # debugfs exits with 0 whatever happens, so any complaint but the expected ones is a failure.
    disk=$(realpath "$output/disk")
    complaints=$( (cd "$1" && debugfs -w -f - "$disk" 2>&1 >/dev/null) <"$output/commands" |
        grep -Ev '^debugfs [0-9]|^rm: File not found|already exists' || true)
    rm "$output/commands"
    [ -z "$complaints" ] || {
        echo "cannot add $1 to the disk: $complaints" >&2
        exit 1
    }
}

# debian_image NAME PACKAGES [SETUP]: Debian 13 with systemd, the given packages, what the script
# SETUP makes of it, and the files of debian/. BERTH_FILES names one more tree to copy in.
debian_image() {
    cached "$1" "$2 $(cat "$guest/bootstrap" ${3:+"$3"})" "$guest/bootstrap" "$2" "${3-}"
    cp --sparse=always "$built/disk" "$built/kernel" "$built/initrd" "$output"
    add_files "$guest/debian"
    [ -z "${BERTH_FILES-}" ] || add_files "$BERTH_FILES"
    echo 'root=LABEL=berth-root rw console=ttyS0 quiet' >"$output/append"
}
