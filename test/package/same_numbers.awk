# Fails unless two files have the same words, with numbers equal to a relative 1e-3.
function magnitude(x) { return x < 0 ? -x : x }

NR == FNR { expected[++lines] = $0; next }

{
    differs = split(expected[++seen], words) != NF
    for (k = 1; k <= NF; ++k) {
        is_number = $k ~ /^-?[0-9.]+$/ && words[k] ~ /^-?[0-9.]+$/
        if (is_number ? magnitude($k - words[k]) > 1e-3 * magnitude(words[k]) : $k "" != words[k] "") differs = 1
    }
    if (differs) { print "expected: " expected[seen] "\n     got: " $0; failed = 1 }
}

END {
    if (seen != lines) print "expected " lines " lines, got " seen
    exit failed || seen != lines
}
