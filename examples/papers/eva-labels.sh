#!/bin/sh
# Prints a table of each EVA image's mean score.
# Usage: sh eva-labels.sh eva/votes_filtered.csv > eva/labels.csv
set -eu
LC_ALL=C awk -F= '
    { sub(/\r$/, "") }
    NR == 1 {
        for (i = 1; i <= NF; i++) column[$i] = i
        if (!("image_id" in column && "score" in column)) {
            print FILENAME ": found no columns image_id and score. Give votes_filtered.csv." | "cat >&2"
            exit 2
        }
        print "image,score"
        next
    }
    $column["score"] != "" {
        image = $column["image_id"]
        if (!votes[image]++) images[++count] = image
        sum[image] += $column["score"]
    }
    END { for (i = 1; i <= count; i++) printf "%s.jpg,%.6f\n", images[i], sum[images[i]] / votes[images[i]] }
' "${1:?give the path of votes_filtered.csv}"
