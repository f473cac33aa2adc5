#include "src/formats/foreign.h"

#include "base/file.h"

#include <ctype.h>
#include <string.h>

#define SAVE(array) "Convert it in Python: numpy.save('x.npy', " array ")."

static const foreign_format
    csv = {"text, such as CSV",
           SAVE("numpy.loadtxt(FILE, delimiter=',', skiprows=1)") " Match the delimiter and "
                                                                  "the header rows to the file, and number "
                                                                  "text labels from 0."},
    json = {"JSON text", SAVE("numpy.array(json.load(open(FILE)))")},
    hdf5 = {"an HDF5 file", SAVE("h5py.File(FILE)[NAME][:]")},
    netcdf = {"a NetCDF file", SAVE("xarray.open_dataset(FILE)[NAME].to_numpy()")},
    matlab = {"a MATLAB .mat file", SAVE("scipy.io.loadmat(FILE)[NAME]")},
    matlab_hdf5 = {"a MATLAB 7.3 .mat file, which is HDF5", SAVE("h5py.File(FILE)[NAME][:].T")},
    npz = {"an .npz file, a zip archive of arrays", "Take its .npy files out with unzip."},
    zip = {"a zip archive", "Unpack it with unzip."},
    archive = {"a compressed file or an archive", "Unpack it first."},
    spreadsheet = {"an Excel or other spreadsheet", SAVE("pandas.read_excel(FILE).to_numpy(float)")},
    parquet = {"a Parquet file", SAVE("pandas.read_parquet(FILE).to_numpy(float)")},
    arrow = {"an Arrow or Feather file", SAVE("pandas.read_feather(FILE).to_numpy(float)")},
    torch = {"a PyTorch file, a pickle", SAVE("torch.load(FILE).numpy()") " Save a state dict with "
                                                                          "safetensors.torch.save_file."},
    pickle = {"a Python pickle", SAVE("pandas.read_pickle(FILE)")},
    onnx = {"an ONNX model", "Save the state dict with safetensors.torch.save_file."},
#define STACK_PICTURES SAVE("numpy.stack([PIL.Image.open(f) for f in FILES])") " Give layout=hwc for colour."
    png = {"a PNG picture", STACK_PICTURES}, jpeg = {"a JPEG picture", STACK_PICTURES},
    picture = {"a picture", STACK_PICTURES},
    audio = {"audio", "Train from folders of it with clean=, or give it to dtrain enhance."},
    kaldi = {"a Kaldi archive or script",
             "Write HTK files with Kaldi's copy-feats-to-htk, and join their folder with "
             "dtrain convert FOLDER x.pfile."},
    lfs = {"a Git LFS pointer", "Fetch its content with git lfs pull."},
    page = {"a web page or XML", "If it was downloaded, download the file itself."};

const foreign_format *foreign_by_name(const char *path) {
  static const struct {
    const char *ending;
    const foreign_format *format;
  } endings[] = {
      {".csv", &csv},         {".tsv", &csv},         {".json", &json},       {".jsonl", &json},
      {".h5", &hdf5},         {".hdf5", &hdf5},       {".hdf", &hdf5},        {".nc", &netcdf},
      {".npz", &npz},         {".zip", &zip},         {".gz", &archive},      {".bz2", &archive},
      {".xz", &archive},      {".zst", &archive},     {".tar", &archive},     {".xlsx", &spreadsheet},
      {".xls", &spreadsheet}, {".ods", &spreadsheet}, {".parquet", &parquet}, {".feather", &arrow},
      {".arrow", &arrow},     {".pt", &torch},        {".pth", &torch},       {".ckpt", &torch},
      {".pkl", &pickle},      {".pickle", &pickle},   {".onnx", &onnx},       {".png", &png},
      {".jpg", &jpeg},        {".jpeg", &jpeg},       {".tif", &picture},     {".tiff", &picture},
      {".gif", &picture},     {".bmp", &picture},     {".wav", &audio},       {".flac", &audio},
      {".ogg", &audio},       {".mp3", &audio},       {".m4a", &audio},       {".aac", &audio},
      {".mp4", &audio},       {".wma", &audio},       {".webm", &audio},      {".ark", &kaldi},
      {".scp", &kaldi},       {".html", &page},       {".xml", &page},
  };
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
    if (file_has_suffix(path, endings[i].ending)) return endings[i].format;
  return NULL;
}

static bool holds(const uint8_t *head, size_t bytes, const char *text) {
  return memmem(head, bytes, text, strlen(text)) != NULL;
}

/* A zip archive starts with the name of its first member. */
static const foreign_format *kind_of_zip(const char *path, const uint8_t *head, size_t bytes) {
  if (holds(head, bytes, ".npy")) return &npz;
  if (holds(head, bytes, "data.pkl")) return &torch;
  if (holds(head, bytes, "[Content_Types]")) return &spreadsheet;
  const foreign_format *named = foreign_by_name(path);
  return named == &npz || named == &torch || named == &spreadsheet ? named : &zip;
}

const foreign_format *foreign_by_signature(const char *path, const uint8_t *head, size_t bytes) {
  static const struct {
    const char *start;
    const foreign_format *format;
  } signatures[] = {
      {"PK\x03\x04", &zip},
      {"\x89HDF", &hdf5},
      {"CDF\x01", &netcdf},
      {"CDF\x02", &netcdf},
      {"MATLAB 5", &matlab},
      {"MATLAB 7", &matlab_hdf5},
      {"\xD0\xCF\x11\xE0", &spreadsheet},
      {"PAR1", &parquet},
      {"ARROW1", &arrow},
      {"\x80\x02\x8A\x0A", &torch},
      {"\x89PNG", &png},
      {"GIF8", &picture},
      {"RIFF", &audio},
      {"fLaC", &audio},
      {"OggS", &audio},
      {"NIST_1A", &audio},
      {"\xFD"
       "7zXZ",
       &archive},
      {"\x28\xB5\x2F\xFD", &archive},
      {"version https://git-lfs", &lfs},
  };
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
    size_t length = strlen(signatures[i].start);
    if (bytes < length || memcmp(head, signatures[i].start, length) != 0) continue;
    return signatures[i].format == &zip ? kind_of_zip(path, head, bytes) : signatures[i].format;
  }
  return NULL;
}

static bool is_text(const uint8_t *head, size_t bytes) {
  if (bytes >= 2 && (memcmp(head, "\xFF\xFE", 2) == 0 || memcmp(head, "\xFE\xFF", 2) == 0))
    return true; /* UTF-16 */
  for (size_t i = 0; i < bytes; i++)
    if (iscntrl(head[i]) && !isspace(head[i])) return false;
  return true;
}

const foreign_format *foreign_by_guess(const char *path, const uint8_t *head, size_t bytes) {
  if (bytes >= 3 && memcmp(head, "\xFF\xD8\xFF", 3) == 0) return &jpeg;
  if (bytes >= 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5) return &pickle;
  if (isgraph(head[0]) && memmem(head, bytes, " \0B", 3)) return &kaldi; /* a key, then the binary mark */
  if (!is_text(head, bytes)) return NULL;
  if (head[0] == '<') return &page;
  if (head[0] == '{' || head[0] == '[') return &json;
  bool is_kaldi = holds(head, bytes, ".ark:") || holds(head, bytes, "  [") || file_has_suffix(path, ".ark");
  return is_kaldi ? &kaldi : &csv;
}
