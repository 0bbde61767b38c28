#!/bin/sh
# Usage: image-root.sh BINARY DIR
# Fills DIR with all that the image holds: the binary, the libraries that it links, and the certificate authorities.
set -eu
binary=$1 root=$2

umask 022
install -D "$binary" "$root/bin/oarlock"
for library in $(ldd "$binary" | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
done
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
echo 'oarlock:x:65532:65532::/nonexistent:/nonexistent' >"$root/etc/passwd"
install -d -m 1777 "$root/tmp"
