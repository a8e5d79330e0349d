# kodik's hook for zsh. It notes each command for @last, and starts no process to do so.
__kodik_begin() {
    typeset -g __kodik_line=$1 __kodik_folder=$PWD
}

__kodik_note() {
    local code=$? line=${__kodik_line-}
    __kodik_line=
    [[ -n $line && $line != *@last* ]] || return 0
    [[ $line == ' '* && -o hist_ignore_space ]] && line=
    builtin printf '%s\0' "$code" "$__kodik_folder" '' "$line" 2>/dev/null >|"$KODIK_SHELL_NOTE"
    return 0
}

kodik-suggest() {
    local code
    [[ -n $BUFFER ]] || return 0
    zle -I
    code=$(command kodik ask --code --ephemeral --mode ask --no-stdin --no-input -q -- \
        "Write one zsh command for this, and no other code: $BUFFER" </dev/null) || return 0
    BUFFER=$code CURSOR=${#code}
}

if [[ -o interactive ]]; then
    export KODIK_SHELL_NOTE=NOTES/$$
    : >|"$KODIK_SHELL_NOTE"
    autoload -Uz add-zsh-hook
    add-zsh-hook preexec __kodik_begin
    add-zsh-hook precmd __kodik_note
    zle -N kodik-suggest
    bindkey -M emacs '\ek' kodik-suggest
fi
