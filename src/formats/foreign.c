#include "src/formats/foreign.h"

#include "base/file.h"

#include <ctype.h>
#include <string.h>

static bool starts_with(const file_head *head, const char *text) {
  return memcmp(head->bytes, text, strlen(text)) == 0;
}

static bool holds(const file_head *head, const char *text) {
  return memmem(head->bytes, head->count, text, strlen(text)) != NULL;
}

static format_match likely_if(bool sign) { return sign ? MATCH_LIKELY : MATCH_NONE; }

/* ---- Zip archives, which start with the name of their first member ---- */

static format_match match_zip(const file_head *head) {
  return starts_with(head, "PK\x03\x04") ? MATCH_CONTAINER : MATCH_NONE;
}

static format_match match_member(const file_head *head, const char *member) {
  return match_zip(head) && holds(head, member) ? MATCH_CERTAIN : match_zip(head);
}

static format_match match_torch(const file_head *head) { return match_member(head, "data.pkl"); }
static format_match match_spreadsheet(const file_head *head) { return match_member(head, "[Content_Types]"); }

/* ---- Text ---- */

static bool is_text(const file_head *head) {
  if (starts_with(head, "\xFF\xFE") || starts_with(head, "\xFE\xFF")) return true; /* UTF-16 */
  for (size_t i = 0; i < head->count; i++)
    if (iscntrl(head->bytes[i]) && !isspace(head->bytes[i])) return false;
  return true;
}

static format_match match_page(const file_head *head) {
  return likely_if(is_text(head) && starts_with(head, "<"));
}

static format_match match_json(const file_head *head) {
  return likely_if(is_text(head) && (starts_with(head, "{") || starts_with(head, "[")));
}

static bool is_plain_text(const file_head *head) {
  return is_text(head) && !match_page(head) && !match_json(head);
}

static format_match match_list(const file_head *head) {
  return is_plain_text(head) && file_has_suffix(head->path, ".scp") ? MATCH_NAME : MATCH_NONE;
}

/* ---- Magic numbers so short that bare numbers may start with them ---- */

static format_match match_jpeg(const file_head *head) { return likely_if(starts_with(head, "\xFF\xD8\xFF")); }

static format_match match_pickle(const file_head *head) {
  return likely_if(head->bytes[0] == 0x80 && head->bytes[1] >= 2 && head->bytes[1] <= 5);
}

#define SAVE_TABLE(reader) "Convert it in Python: pandas.read_" reader "(FILE).to_csv('x.csv', index=False)."
#define SAVE(array) "Convert it in Python: numpy.save('x.npy', " array ")."
#define GIVE_FOLDER "Give the folder that holds the pictures."

/* clang-format off */
const file_format foreign_formats[] = {
    {.what = "a zip archive", .endings = {".zip"}, .match = match_zip,
     .advice = "Unpack it with unzip."},
    {.what = "a PyTorch file, a pickle", .endings = {".pt", ".pth", ".ckpt"}, .magics = {"\x80\x02\x8A\x0A"},
     .match = match_torch,
     .advice = SAVE("torch.load(FILE).numpy()") " Save a state dict with safetensors.torch.save_file."},
    {.what = "an Excel or other spreadsheet", .endings = {".xlsx", ".xls", ".ods"},
     .magics = {"\xD0\xCF\x11\xE0"}, .match = match_spreadsheet,
     .advice = "Save the sheet as CSV in UTF-8. " SAVE_TABLE("excel")},
    {.what = "a compressed file or an archive", .endings = {".gz", ".bz2", ".xz", ".zst", ".tar"},
     .magics = {"BZh91AY", "\xFD" "7zXZ", "\x28\xB5\x2F\xFD"},
     .advice = "Unpack it first."},
    {.what = "a NetCDF file", .endings = {".nc"}, .magics = {"CDF\x01", "CDF\x02"},
     .advice = SAVE("xarray.open_dataset(FILE)[NAME].to_numpy()")},
    {.what = "a MATLAB .mat file", .endings = {".mat"}, .magics = {"MATLAB 5"},
     .advice = "Write it from MATLAB with writematrix or writetable. " SAVE("scipy.io.loadmat(FILE)[NAME]")},
    {.what = "a Parquet file", .endings = {".parquet"}, .magics = {"PAR1"},
     .advice = SAVE_TABLE("parquet")},
    {.what = "an Arrow or Feather file", .endings = {".feather", ".arrow"}, .magics = {"ARROW1"},
     .advice = SAVE_TABLE("feather")},
    {.what = "an R data file", .endings = {".rds", ".rdata", ".rda"},
     .advice = "Write it from R with write.csv."},
    {.what = "a Stata, SPSS or SAS file", .endings = {".dta", ".sav", ".sas7bdat"}, .magics = {"<stata_dta>", "$FL2"},
     .advice = "Export it as CSV."},
    {.what = "an SQLite database", .magics = {"SQLite format 3"},
     .advice = "Export a table with sqlite3 -csv -header."},
    {.what = "a Python pickle", .endings = {".pkl", ".pickle"}, .match = match_pickle,
     .advice = SAVE("pandas.read_pickle(FILE)")},
    {.what = "an ONNX model", .endings = {".onnx"},
     .advice = "Save the state dict with safetensors.torch.save_file."},
    {.what = "a PNG picture", .endings = {".png"}, .magics = {"\x89PNG"},
     .advice = GIVE_FOLDER},
    {.what = "a JPEG picture", .endings = {".jpg", ".jpeg"}, .match = match_jpeg,
     .advice = GIVE_FOLDER},
    {.what = "a picture", .endings = {".tif", ".tiff", ".gif", ".bmp"}, .magics = {"GIF8"},
     .advice = "Save the pictures as PNG or JPEG, and give their folder."},
    {.what = "audio", .endings = {".wav", ".flac", ".ogg", ".mp3", ".m4a", ".aac", ".mp4", ".wma", ".webm"},
     .magics = {"RIFF", "fLaC", "OggS", "NIST_1A"},
     .advice = "Train from folders of it with clean=, or give it to dtrain enhance."},
    {.what = "a list of files", .match = match_list,
     .advice = "Join HTK files with dtrain convert LIST x.pfile. A Kaldi script has lines of KEY FILE:OFFSET."},
    {.what = "a Git LFS pointer", .magics = {"version https://git-lfs"},
     .advice = "Fetch its content with git lfs pull."},
    {.what = "a web page or XML", .endings = {".html", ".xml"}, .match = match_page,
     .advice = "If it was downloaded, download the file itself."},
    {.what = "JSON text", .endings = {".json", ".jsonl"}, .match = match_json,
     .advice = SAVE("numpy.array(json.load(open(FILE)))")},
};
/* clang-format on */

const size_t foreign_format_count = sizeof foreign_formats / sizeof *foreign_formats;
