# The board's side of `doit flash`. It needs POSIX sh, tar and sha256sum; BusyBox has them. See docs/linux.md.
#
#   FOLDER/builds/ID/   a bundle, which gets this name only once it is complete
#   FOLDER/current      a link to the one in use
#   FOLDER/previous     a link to the one before
#
# Arguments: VERB FOLDER ID. Lines for the host start with "edge: ", because a login may print anything.
set -eu
verb=$1 folder=$2 id=$3
part=builds/$id.part

is_complete() { [ -d "$1" ] && (cd "$1" && sha256sum -c "$2" >/dev/null 2>&1); }

# Removes old builds. It touches only folders whose names are build ids.
prune() {
    for build in builds/*; do
        name=${build#builds/}
        name=${name%.part}
        case $name in *[!0-9a-f]*) continue ;; esac
        [ ${#name} = 16 ] || continue
        # Compare with -ef: a link that the user made to roll back may use any path to its build.
        [ "$build" = "builds/$id" ] || [ "$build" -ef current ] || [ "$build" -ef previous ] || rm -rf "$build"
    done
}

# Reads the bundle's hashes from stdin. Reuses matching files of older builds, and asks the host for the rest.
offer() {
    for link in current previous; do
        if [ -e $link ] && [ ! -L $link ]; then
            echo "$folder/$link is in the way: it is not a link" >&2
            exit 1
        fi
    done
    rm -rf "$part"
    mkdir -p "$part"
    cat >"$part/.sums"
    if is_complete "builds/$id" "../$id.part/.sums"; then
        rm -rf "$part"
        echo "edge: whole"
        return
    fi
    while read -r sum file; do
        mkdir -p "$(dirname "$part/$file")"
        for old in builds/*/"$file"; do
            if [ -f "$old" ] && [ "$(sha256sum <"$old")" = "$sum  -" ]; then
                ln "$old" "$part/$file" 2>/dev/null || cp -p "$old" "$part/$file"
                continue 2
            fi
        done
        echo "edge: send $file"
    done <"$part/.sums"
}

# Reads from stdin a tar file of the files that `offer` asked for.
receive() {
    if ! tar -xmof - -C "$part" || ! is_complete "$part" .sums; then
        rm -rf "$part"
        echo "the copy is incomplete" >&2
        exit 1
    fi
    rm "$part/.sums"
    sync
    rm -rf "builds/$id" # If it exists, it is damaged.
    mv "$part" "builds/$id"
    prune
}

# Points the link $1 to $2. The rename makes the change atomic.
point() {
    ln -sfn "$2" "$1.new"
    mv -fT "$1.new" "$1"
}

switch() {
    old=$(readlink current || true)
    for build in builds/*; do
        if [ "$build" -ef current ]; then old=$build; fi
    done
    if [ -n "$old" ] && [ "$old" != "builds/$id" ]; then point previous "$old"; fi
    point current "builds/$id"
    sync
    prune
}

# Prints each match of the pattern $2 in each copy of the library $1 that the loader might use.
search_library() {
    {
        PATH=$PATH:/sbin:/usr/sbin ldconfig -p | sed -n "s/.*$1 .* => //p"
        echo "${LD_LIBRARY_PATH-}:/lib:/lib64:/usr/lib:/usr/lib64" | tr : '\n' | sed "s|\$|/$1|"
    } 2>/dev/null | while read -r file; do
        LC_ALL=C grep -ao "$2" "$file" 2>/dev/null || true
    done
}

# Reports the architecture, and the versions of glibc and libstdc++. Buildroot installs no getconf.
describe() {
    echo "edge: machine $(uname -m)"
    { getconf GNU_LIBC_VERSION 2>/dev/null || search_library libc.so.6 'release version 2\.[0-9]*'; } |
        sed 's/.* /edge: glibc /'
    search_library libstdc++.so.6 'GLIBCXX_3\.4\.[0-9][0-9]*' | sed 's/.*_/edge: glibcxx /'
}

echo # The login's own output may not end in a newline.
[ "$verb" != offer ] || mkdir -p "$folder/builds"
[ "$verb" = describe ] || cd "$folder"
"$verb"
