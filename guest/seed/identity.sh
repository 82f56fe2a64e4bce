#!/bin/sh
# Makes a guest its own. The service runs this through the agent; see docs/agent.md.
#
#   identity.sh copy|boot|adoption NAME ID
#
# A copy's first command waits for it, so it starts as few programs as it can. If it needs SSH host
# keys, it changes nothing and exits with 100, or 101 to include RSA. It is then run again with the
# variables private_TYPE and public_TYPE. guest/agent/identity.c does the plainest case without it.
occasion=$1 name=$2 id=$3
# Holds the host name that Berth gave and, once a copy has its identity, its VM's id.
marker=/etc/.berth-identity
status=0

fail() {
    echo "$1;" >&2
    status=1
}

# Sets $word and $rest from a file's first line, or empties them.
peek() {
    word='' rest=''
    [ ! -r "$1" ] || read -r word rest <"$1"
}

# put FILE TEXT: writes in place, which keeps the owner, mode and label. A file that cannot be
# written, as on a read-only root, is covered with one in /run.
put() {
    printf '%s\n' "$2" 2>/dev/null >"$1" && return
    cover=/run/berth-${1##*/}
    { printf '%s\n' "$2" >"$cover" && mount --bind "$cover" "$1"; } || fail "cannot write $1"
}

# The former name may be that of another VM, which the guest must not take for itself.
drop_host() {
    set -- -e "127.0.1.1 $1" -e "127.0.1.1 $1 $1" -e "$(printf '127.0.1.1\t%s' "$1")" /etc/hosts
    ! grep -qxF "$@" 2>/dev/null || put /etc/hosts "$(grep -vxF "$@")"
}

set_name() {
    drop_host "$current_name"
    echo "$name" >/proc/sys/kernel/hostname || fail "cannot set the host name"
    [ ! -f /etc/hostname ] || put /etc/hostname "$name"
}

add_host() {
    unfinished=''
    [ ! -r /etc/hosts ] || while read -r unfinished; do :; done </etc/hosts
    printf '%b127.0.1.1 %s\n' "${unfinished:+\n}" "$1" 2>/dev/null >>/etc/hosts ||
        put /etc/hosts "$(printf '%s\n127.0.1.1 %s' "$(cat /etc/hosts)" "$1")"
}

set_machine_id() {
    peek /etc/machine-id
    old=$word new='' IFS=-
    for part in $id; do new=$new$part; done
    unset IFS
    # journald goes on writing to the old id's folder, and journalctl looks under the new one.
    if [ -n "$old" ] && [ ! -e "/var/log/journal/$new" ] && cd -P "/var/log/journal/$old" 2>/dev/null; then
        ln -s "$PWD" "/var/log/journal/$new"
        cd / || exit 1
    fi
    for file in /etc/machine-id /var/lib/dbus/machine-id; do
        peek $file
        [ ! -f $file ] || [ "$word" = "$new" ] || put $file "$new"
    done
}

# Sets $sshd and $pid_file, or fails.
find_sshd() {
    for pid_file in /run/sshd.pid /var/run/sshd.pid; do
        peek $pid_file
        sshd=$word
        peek "/proc/$sshd/comm"
        [ "$word" != sshd ] || return 0
    done
    return 1
}

# Sets $types to the kinds of key to write, and asks for them if they have not been given.
choose_keys() {
    types=''
    # cloud-init makes them when a VM boots as a new instance, and a user may have seen them since.
    peek /var/lib/cloud/data/instance-id
    [ "$word" != "$id" ] || return 0
    for type in ed25519 ecdsa rsa; do
        [ ! -s /etc/ssh/ssh_host_${type}_key ] || types="$types $type"
    done
    if [ -n "$types" ]; then
        [ "$occasion" = copy ] || types=''
    elif [ -f /etc/ssh/sshd_config ] && ! find_sshd; then
        types='ed25519 ecdsa rsa' lacked_keys=yes
    fi
    [ -n "$types" ] && [ -z "${private_ed25519-}" ] || return 0
    case $types in *rsa) exit 101 ;; *) exit 100 ;; esac
}

write_keys() {
    for type in $types; do
        key=/etc/ssh/ssh_host_${type}_key private='' public=''
        eval "private=\$private_$type public=\$public_$type"
        # A link may lead to a share, and so to the file that the origin uses.
        [ ! -L "$key" ] || rm -f "$key" "$key.pub"
        umask 077
        put "$key" "$private"
        umask 022
        echo "$public root@$name" 2>/dev/null >"$key.pub" || [ ! -e "$key.pub" ] ||
            put "$key.pub" "$public root@$name"
    done
    # OpenSSH no longer uses DSA, so such a key is only taken away.
    key=/etc/ssh/ssh_host_dsa_key
    [ ! -e $key ] || rm -f $key $key.pub 2>/dev/null || put $key ''
}

# A copy of memory is a new instance to cloud-init when it first starts from cold, perhaps weeks
# later. This tells cloud-init that the instance has its keys already.
protect_keys() {
    [ -e /var/lib/cloud/instance/sem/config_ssh ] || return 0
    semaphores=/var/lib/cloud/instances/$id/sem
    mkdir -p "$semaphores" 2>/dev/null && printf '' >"$semaphores/config_ssh"
}

# On SIGHUP, sshd stops listening, starts anew and then writes its pid file again.
reload_sshd() {
    if find_sshd; then
        printf '' >"$pid_file"
        kill -HUP "$sshd"
        until [ -s "$pid_file" ]; do
            kill -0 "$sshd" 2>/dev/null || { fail "sshd ended on reloading its keys" && return; }
            sleep 0.05
        done
        return
    fi
    [ -n "${lacked_keys-}" ] || pkill -HUP -f '^sshd: .*\[listener\]' 2>/dev/null
    # While the guest boots, sshd may be starting with the old keys, or have failed for lack of any.
    [ -d /run/systemd/system ] || return 0
    for unit in ssh.service sshd.service; do
        systemctl --quiet is-enabled $unit 2>/dev/null || continue
        if [ -n "${lacked_keys-}" ]; then
            systemctl reset-failed $unit
            systemctl restart $unit
        else
            systemctl try-restart $unit
        fi || fail "cannot restart $unit"
        return
    done
}

run_hooks() {
    unset private_ed25519 private_ecdsa private_rsa public_ed25519 public_ecdsa public_rsa
    for hook in /etc/berth/identity.d/*; do
        if [ ! -f "$hook" ] || [ ! -x "$hook" ]; then continue; fi
        BERTH_NAME=$name BERTH_ID=$id "$hook" || fail "$hook ended with status $?"
    done
}

# A guest that has been up for long is in use, and nothing may change under its users.
is_up_for() {
    peek /proc/uptime
    word=${word%.*}
    [ "${word:-0}" -ge "$1" ]
}

peek $marker
given_name=$word given_id=$rest
peek /proc/sys/kernel/hostname
current_name=$word

if [ "$occasion" = copy ]; then
    [ "$given_id" != "$id" ] || exit 0
    # The firmware's UUID is the origin's in a copy of memory, whose uptime says nothing.
    if is_up_for 1800 && peek /sys/class/dmi/id/product_uuid && [ "$word" = "$id" ]; then
        echo "it had been running for over 30 minutes, so nothing was changed" >&2
        exit 1
    fi
    choose_keys
    set_name
    [ ! -f /etc/hosts ] || add_host "$name"
    set_machine_id
else
    if [ "$occasion" = adoption ] && is_up_for 300; then exit 0; fi
    choose_keys
    # Any other name is the user's choice, as is one that replaced the name given to this VM.
    case $current_name in
    berth | '(none)' | '' | "$given_name")
        if [ "$given_name" != "$name" ]; then
            set_name
            current_name=$name
            [ ! -f /etc/hostname ] || echo "$name" 2>/dev/null >$marker
        fi
        ;;
    esac
    [ ! -f /etc/hosts ] || grep -qiE "^[^#]*[[:space:]]$current_name([[:space:]]|\$)" /etc/hosts ||
        add_host "$current_name"
    peek /etc/machine-id
    [ ! -f /etc/machine-id ] || [ -n "$word" ] || set_machine_id
fi

if [ -n "$types" ]; then
    write_keys
    protect_keys
    reload_sshd
fi
if [ "$occasion" = copy ]; then
    run_hooks
    echo "$name $id" 2>/dev/null >$marker
fi
# Clients remember keys, so those must survive a kill. The service has the rest flushed later.
[ -z "$types" ] || sync /etc/ssh/ssh_host_* /etc/hostname /etc/hosts /etc/machine-id $marker 2>/dev/null
exit $status
