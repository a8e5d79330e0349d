#!/bin/sh
# `go test -exec` runs each test program through this, in its package's folder. The log gets the
# folder, the arguments, the verbose output and the exit code. The user gets the usual output.
# The first argument differs in each run, so that Go uses no cached result, which has no tests.
program=$2
shift 2
case "$program $*" in
*" -test.list"* | *" -test.fuzz="*) exec "$program" "$@" ;;
*".test "*) [ -w "${KODIK_REPORTS-}" ] || exec "$program" "$@" ;;
*) exec "$program" "$@" ;;
esac
log=$(mktemp "$KODIK_REPORTS/go-XXXXXX")
unset KODIK_REPORTS
printf '%s\n' "$(pwd -P)" "$*" >"$log"
"$program" -test.v "$@" >>"$log" 2>&1
code=$?
case " $* " in
*" -test.v "* | *" -test.v=t"*) tail -n +3 "$log" ;;
*) tail -n +3 "$log" | awk '
    match($0, /=== (RUN|CONT|NAME|PAUSE) /) {
        printf "%s", substr($0, 1, RSTART - 1); test = $NF; logging = 0; next
    }
    match($0, / *--- (PASS|SKIP): /) { printf "%s", substr($0, 1, RSTART - 1); logging = 0; next }
    match($0, / *--- FAIL: /) {
        print; logging = 0; name = $(NF - 1); indent = substr($0, RSTART, RLENGTH - 10)
        for (i = 1; i <= count[name]; i++) print indent held[name, i]
        count[name] = 0; next
    }
    test != "" && (/^    [^ ]+\.go:[0-9]+: / || (logging && /^        /)) {
        held[test, ++count[test]] = $0; logging = 1; next
    }
    { print; logging = 0 }' ;;
esac
printf '\nexit %s\n' "$code" >>"$log"
exit "$code"
