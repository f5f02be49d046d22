#!/busybox sh
# A guest's first process. It runs the tests, prints the verdict and powers off.
/busybox mkdir -p /applets /proc /sys /dev /etc /tmp
/busybox --install -s /applets
export PATH=/usr/bin:/bin:/applets ALLOCTOP=/alloctop ALLOCTOP_EMULATED=1 CI=true RUST_BACKTRACE=0
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mkdir -p /dev/shm
/sbin/ldconfig
uname -sr

# alloctop does without what the kernel refuses, so the tests alone would pass with a program that no longer loads.
uses_every_feature() {
    ALLOCTOP_LOG=info /alloctop --batch --mode exact -- /bin/sh -c : >/dev/null 2>/tmp/log || { cat /tmp/log; return 1; }
    grep -q 'a probed call costs' /tmp/log || { echo "alloctop logged nothing"; return 1; }
    for feature in $(echo "$FEATURES" | tr , ' '); do
        if grep -q "$feature" /tmp/log; then
            cat /tmp/log
            echo "alloctop did without $feature"
            return 1
        fi
    done
}

# Three lines each. A filter that matches no test fails.
tests_pass() {
    status=0
    while read -r directory && read -r executable && read -r filter; do
        (cd "$directory" && "$executable" --test-threads=1 --color=never "$filter") </dev/null 2>&1 | tee /tmp/log
        grep -q '^test result: ok. [1-9]' /tmp/log || status=1
    done </tests
    return $status
}

uses_every_feature && tests_pass && echo "guest: passed"
poweroff -f
