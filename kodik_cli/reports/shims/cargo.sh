#!/bin/sh
# Keeps all that `cargo test` prints in a log, wherever the command sends it. `--quiet` names no
# tests, so cargo runs without it, and its output is shortened here in the same way.
subcommand=
for word; do
    case $word in [-+]*) ;; *) subcommand=$word && break ;; esac
done
case $subcommand in test | t) ;; *) exec cargo "$@" ;; esac
log=$(mktemp "$KODIK_REPORTS/cargo-XXXXXX") || exec cargo "$@"
unset KODIK_REPORTS
quiet='' theirs=''
for word; do
    shift
    case $theirs$word in
    -q | --quiet) quiet=1 && continue ;;
    --) theirs=1 ;;
    esac
    set -- "$@" "$word"
done
# shellcheck disable=SC3013
if [ /dev/stdout -ef /dev/stderr ]; then merged=1; else merged=''; fi

show() {
    [ "$merged" ] && [ ! "$quiet" ] && exec cat
    awk -v quiet="$quiet" -v merged="$merged" '
    function wrap() { if (column) printf " %d/%d\n", done, total; column = 0 }
    /^running [0-9]+ test/ && !testing++ { total = $2; done = column = 0 }
    quiet && !testing && /^ +[A-Z][A-Za-z-]+ / && match($0, /[a-z] /) && RSTART == 12 { next }
    quiet && done < total && /^test .* \.\.\. FAILED$/ {
        wrap(); done++; sub(/^test /, ""); sub(/( - should panic)? \.\.\. /, " --- "); print; next
    }
    quiet && done < total && /^test .* \.\.\. (ok$|ignored)/ {
        printf "%s", ($NF == "ok" ? "." : "i"); done++; if (++column == 87) wrap(); next
    }
    { if (merged || testing || /^($|\{)/) print; else print | "cat >&2" }
    testing && /^test result: / { testing-- }'
}

{
    cargo "$@" 2>&1
    echo $? >"$log.code"
} | tee "$log" | show
exit "$(cat "$log.code")"
