// Parsing of text, numbers and delimited files.
#include <nlohmann/json.hpp>

#include "data/autodetect/csv_dialect.h"
#include "data/schema/text.h"
#include "engine/core/files.h"
#include "engine/core/random.h"
#include "tests/data/fixtures/fixtures.h"

using namespace rung;
using namespace rung::testing;

namespace {

Table parse_table(const std::string& text, const TableFormat& format = {}) {
    return read_table(TemporaryDirectory().write_file("t.csv", text), format);
}

void check_parse_error(const std::string& text, const StringList& parts) {
    check_user_error([&] { parse_table(text); }, parts);
}

}  // namespace

TEST_CASE("parse_number accepts spreadsheet number formats, and rejects ambiguous text") {
    CHECK(parse_number(" 3 ") == 3);
    CHECK(parse_number("+2.5e1") == 25);
    CHECK(parse_number("\u22121.5") == -1.5);
    CHECK(parse_number("1,234.5") == 1234.5);
    CHECK(parse_number("1,234,567") == 1234567);
    CHECK(parse_number("1.234") == 1.234);
    CHECK(parse_number("12,5", true) == 12.5);
    CHECK(parse_number("0,998", true) == 0.998);
    CHECK(parse_number("1.234,5", true) == 1234.5);
    CHECK(parse_number("1\u00a0234,5", true) == 1234.5);
    CHECK(parse_number("12.5", true) == 12.5);
    for (const char* text : {"", "-", "1,234", "12,5", "inf", "nan", "1e999", "5more", "1 2",
                             "0x10", "--1", "1.2.3"}) {
        CAPTURE(text);
        CHECK(!parse_number(text));
    }
    CHECK(!parse_number("1.234", true));

    Random random(0);
    for (int i = 0; i < 500; ++i) {
        const std::string text =
            format_text("{:.{}f}", random.next_normal() * 1e4, random.next_index(14));
        CHECK(parse_number(text) == std::stod(text));
        CHECK(parse_number(replace_all(text, ".", ","), true) == std::stod(text));
    }
}

TEST_CASE("escaping neutralizes spreadsheet formulas and terminal control characters") {
    CHECK(escape_csv_cell("=1+1") == "'=1+1");
    CHECK(escape_csv_cell("-2") == "-2");
    CHECK(escape_csv_cell("-2+3") == "'-2+3");
    CHECK(escape_control_characters("a\x1b[2J\u009b") == "a\\x1b[2J\\x9b");
    for (const std::string text :
         {"=1+1", "'=1", "@a", "a,\"b\"", " padded ", "two\nlines", "'tis", "-0.5"}) {
        CHECK(unescape_csv_cell(
                  parse_table("name,n\n" + escape_csv_cell(text) + ",1\n").get_cell(0, 0)) == text);
    }
}

TEST_CASE("all supported CSV dialects give the same cells") {
    for (const std::string text : {
             "size,kind,grade\n1.5,a b,2\n20.25,c,3\n",
             "size;kind;grade\n1.5;a b;2\n20.25;c;3",
             "size\tkind\tgrade\n1.5\ta b\t2\n20.25\tc\t3\n",
             "size;kind;grade\n1,5;a b;2\n20,25;c;3\n",
             "size,kind,grade\n\"1,5\",a b,2\n\"20,25\",c,3\n",
             ("\ufeff\"size\",\"kind\",\"grade\"\r\n"
              "\"1.5\",\"a b\",\"2\"\r\n\"20.25\",\"c\",\"3\"\r\n"),
             "size,kind,grade\r1.5,a b,2\r20.25,c,3\r",
             "Wine, red\n\nsize,kind,grade\n1.5,a b,2\n\n  \n,,\n20.25,c,3\n,,\n",
             "Report;;\n;;\nsize;kind;grade\n1.5;a b;2\n20.25;c;3\n",
             "sep=;\nsize;kind;grade\n1.5;a b;2\n20.25;c;3\n",
             "Details,,Values\nsize,kind,grade\n1.5,a b,2\n20.25,c,3\n",
             " Size , KIND, Grade,\n1.5, a b, 2.0,\n20.25, c, 3,\n",
         }) {
        CAPTURE(text);
        const Table table = parse_table(text);
        REQUIRE(table.get_row_count() == 2);
        CHECK(table.get_column_count() == 3);
        const auto get_cell = [&](Index row, const char* name) {
            return table.get_cell(row, table.require_column(name, "the test"));
        };
        CHECK(table.convert_options.parse_cell_number(get_cell(1, "size")) == 20.25);
        CHECK(get_cell(0, "kind") == "a b");
        CHECK(table.convert_options.parse_cell_number(get_cell(0, "grade")) == 2);
    }
}

TEST_CASE("find_column matches normalized names unless the match is ambiguous") {
    const Table table = parse_table(",Patient ID,a,A\n0,1,2,3\n");
    CHECK(table.find_column("patient_id") == 1);
    CHECK(table.find_column("A") == 3);
    check_user_error([&] { table.find_column(" a"); }, {"columns 3 and 4", "Rename"});
    check_user_error([&] { table.require_column("grade", "data.label"); },
                     {"t.csv", "'grade'", "data.label", "'Patient ID'"});
    check_user_error([] { parse_table("M,0.4,15\nF,0.5,7\n").require_column("3", "data.label"); },
                     {"data.header"});
}

TEST_CASE("a malformed table is rejected with its line number") {
    check_parse_error("a,b\r\n\"x\ny\",2\r\n\r\n3,4\r\n5,6,7\r\n", {"t.csv:6", "3 cells"});
    check_parse_error("a,b,c\n1,2,3\n4,5,6\n7,8", {"t.csv:4", "2 cells"});
    check_parse_error("a,b,c\n1,\"open,3\n4,\"x\",6\n", {"t.csv:2", "quote"});
    check_parse_error("a,b\n1,2\ncaf\xe9,3\n", {"t.csv:3", "data.encoding"});
    check_parse_error("a,b\n1,2\n\xf4\x90\x80\x80,3\n", {"t.csv:3", "not UTF-8"});
    CHECK(parse_table("a,b\n\U0010ffff,3\n").get_cell(0, 0) == "\U0010ffff");
    check_parse_error(std::string("a\0,\0b\0", 6), {"t.csv:1", "data.encoding"});
    check_parse_error("PK\x03\x04...", {".xlsx", "CSV"});
    check_parse_error("", {"has 0 rows"});
    check_user_error([] { parse_table("a,b\n1,2\n", {.encoding = "martian"}); },
                     {"data.encoding", "martian"});
    check_parse_error("a,b\n1,2\n3," + std::string(2 * max_cell_bytes, 'x'), {"t.csv:3", "limit"});
    check_user_error([] { read_table("no/such.csv"); }, {"no/such.csv"});
}

TEST_CASE("Table::from_columns copies the cells, and validates the column sizes") {
    const Table table = Table::from_columns("array", {"a", "b"}, {{"1", ""}, {"x", "y,\n"}});
    CHECK(table.get_row_count() == 2);
    CHECK(table.get_cell(1, table.require_column("b", "the test")) == "y,\n");
    CHECK(table.format_location(1) == "array:2");
    check_user_error([] { Table::from_columns("t", {"a", "b"}, {{"1"}, {}}); }, {"'b' is 0"});
    check_user_error([] { Table::from_columns("t", {"a", "b"}, {{"1"}}); }, {"name count is 2"});
    check_user_error([] { Table::from_columns("t", {}, {}); }, {"column count is 0"});
}

TEST_CASE("read_table uses data.encoding and data.delimiter") {
    CHECK(parse_table("a,b\ncaf\xe9,3\n", {.encoding = "windows-1252"}).get_cell(0, 0) ==
          "caf\u00e9");
    CHECK(parse_table("x/a,b.jpg 3\n", {.header = false, .delimiter = " "}).get_cell(0, 1) == "3");
}

TEST_CASE_FIXTURE(DataDirectory, "read_rows joins UTF-8 across blocks, for any batch size") {
    constexpr int rows = 20'000;
    const auto format_row = [](int i) { return format_text("{},\u20ac\u20ac\u20ac\u20ac", i); };
    const auto path = write_csv("n,word", rows, format_row).path;
    for (const Index batch_size : {7, 4096, 50'000}) {
        TableReader reader(path, {}, csv_heuristics);
        Index row_count = 0, mismatch_count = 0;
        for (Table batch = reader.read_rows(batch_size); batch.get_row_count() > 0;
             batch = reader.read_rows(batch_size)) {
            mismatch_count += batch.first_row != row_count ||
                              batch.get_row_count() != std::min(batch_size, rows - row_count);
            for (Index row = 0; row < batch.get_row_count(); ++row, ++row_count) {
                mismatch_count += batch.get_cell(row, 0) != std::to_string(row_count) ||
                                  batch.get_cell(row, 1).size() != 12 ||
                                  batch.records[row].line != row_count + 2;
            }
        }
        CHECK(row_count == rows);
        CHECK(mismatch_count == 0);
    }
}

TEST_CASE_FIXTURE(DataDirectory, "cells and line numbers do not depend on the thread count") {
    constexpr int rows = 40'000;
    // Alternating ranges of plain rows and of rows with quotes and line breaks.
    const auto get_text = [](int i) { return i / 9000 % 2 ? "two\n\"lines\"" : "a plain word"; };
    for (const char* terminator : {"\n", "\r\n", "\r"}) {
        std::string text = std::string("n,word") + terminator;
        for (int i = 0; i < rows; ++i)
            text += format_text("{},{}{}", i, escape_csv_cell(get_text(i)), terminator);
        for (const int threads : {1, 3}) {
            const Table table = read_table(write_file("t.csv", text), {}, threads);
            REQUIRE(table.get_row_count() == rows);
            Index mismatch_count = 0;
            for (int i = 0, line = 2; i < rows; line += get_text(i)[0] == 'a' ? 1 : 2, ++i) {
                mismatch_count += table.get_cell(i, 0) != std::to_string(i) ||
                                  table.get_cell(i, 1) != get_text(i) ||
                                  Index(table.records[i].line) != line;
            }
            CHECK(mismatch_count == 0);
        }
        check_parse_error(text + "1,5\" pipe" + terminator + text, {"t.csv:58002", "quote"});
    }
}

TEST_CASE("read_table matches the csv-spectrum suite" * doctest::test_suite("real data")) {
    int file_count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(get_dataset_path("formats/csv"))) {
        std::filesystem::path path = entry.path();
        if (path.extension() != ".csv") continue;
        const Table table = read_table(path);
        nlohmann::json rows = nlohmann::json::array();
        for (Index row = 0; row < table.get_row_count(); ++row) {
            for (Index column = 0; column < table.get_column_count(); ++column)
                rows[row][table.columns[column]] = table.get_cell(row, column);
        }
        CHECK(rows.dump() ==
              nlohmann::json::parse(read_file(path.replace_extension(".json"))).dump());
        ++file_count;
    }
    CHECK(file_count == 11);
}

TEST_CASE("Preprocessing round-trips through JSON, and invalid JSON is rejected") {
    Preprocessing expected{.label_encoder = {{"low", "high"}, {2.5}}};
    expected.source_schema.label.pattern = "A([0-9]+)";
    expected.set_input(ImageTransform{{32, 16}, {40, 20}, {0, 0.25, 1, 1}, true, 4095});
    nlohmann::json json = serialize_preprocessing(expected);
    const Preprocessing actual = deserialize_preprocessing(json);
    CHECK(actual.label_encoder == expected.label_encoder);
    CHECK(actual.find_image_transform()->white_level_16bit == 4095);
    CHECK(serialize_preprocessing(actual).dump() == json.dump());
    json["image"]["stored"]["width"] = -1;
    check_user_error([&] { deserialize_preprocessing(json); }, {"width", "-1"});
    CHECK_THROWS_AS(deserialize_preprocessing(3), nlohmann::json::exception);
}
