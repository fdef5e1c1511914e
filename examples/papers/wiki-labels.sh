#!/bin/sh
# Prints a table of WIKI's images and ages. 17/10000217_1981-05-05_2009.jpg is person 10000217,
# born in 1981, in a photo of 2009. Ages outside 1 to 100 come from wrong dates, and are dropped.
# Usage: sh wiki-labels.sh wiki_crop > wiki_crop/labels.csv
set -eu
cd "${1:?give the directory wiki_crop}"
echo "image,person,age"
find . -name '*.jpg' | LC_ALL=C sort | awk -F'[/_.-]' '
    /^\.\/[0-9]+\/[0-9]+_[0-9]+-[0-9]+-[0-9]+_[0-9]+\.jpg$/ {
        age = $(NF - 1) - $(NF - 4)
        if (age >= 1 && age <= 100) { print substr($0, 3) "," $(NF - 5) "," age; next }
    }
    { dropped++ }
    END { print "Dropped " dropped + 0 " files with no age from 1 to 100." | "cat >&2" }
'
