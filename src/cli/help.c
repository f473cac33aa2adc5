/* One manual, written once in terms of headings, paragraphs and terms, and set in three styles. */
#include "src/cli/help.h"

#include "src/config/keys.h"
#include "src/net/kind.h"
#include "version.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  void (*heading)(const char *title);
  void (*synopsis)(const char *line);
  void (*paragraph)(const char *text);
  void (*term)(const char *term, const char *meaning);
} style;

/* ---- The terminal ---- */

enum { COLUMNS = 80, MEANING_COLUMN = 26 };

/* Goes on from `column`, and breaks at spaces into lines that start at `indent`. */
static void wrap(const char *text, int column, int indent) {
  for (bool first = true; *text; first = false) {
    int length = (int)strcspn(text, " ");
    if (first ? column > indent - 2 && indent > 0 : column + 1 + length > COLUMNS) {
      putchar('\n');
      column = 0;
    }
    column += printf("%*s%.*s", column <= indent ? indent - column : 1, "", length, text);
    text += length + strspn(text + length, " ");
  }
  putchar('\n');
}

static void plain_heading(const char *title) { printf("\n%s:\n", title); }

static void plain_synopsis(const char *line) { printf("Usage: %s\n", line); }

static void plain_paragraph(const char *text) {
  putchar('\n');
  wrap(text, 0, 0);
}

static void plain_term(const char *term, const char *meaning) {
  wrap(meaning, printf("  %s", term), MEANING_COLUMN);
}

static const style plain = {plain_heading, plain_synopsis, plain_paragraph, plain_term};

/* ---- The man page ---- */

static void roff_character(char c) { printf(c == '-' ? "\\-" : c == '\\' ? "\\e" : "%c", c); }

static void roff_line(const char *before, const char *text, const char *after) {
  fputs(before, stdout);
  for (; *text; text++) roff_character(*text);
  puts(after);
}

static void roff_heading(const char *title) { roff_line(".SH ", title, ""); }

static void roff_synopsis(const char *line) { roff_line(".PP\n\\fB", line, "\\fR"); }

static void roff_paragraph(const char *text) { roff_line(".PP\n\\&", text, ""); }

static void roff_term(const char *term, const char *meaning) {
  fputs(".TP\n\\fB", stdout);
  for (; *term; term++) {
    if (*term == '[') fputs("\\:", stdout); /* a term wider than the page may break before an option */
    roff_character(*term);
  }
  puts("\\fR");
  roff_line("\\&", meaning, "");
}

static const style roff = {roff_heading, roff_synopsis, roff_paragraph, roff_term};

/* ---- Markdown ---- */

static void markdown_heading(const char *title) { printf("\n## %s\n", title); }

static void markdown_synopsis(const char *line) { printf("\n```text\n%s\n```\n", line); }

static void markdown_paragraph(const char *text) { printf("\n%s\n", text); }

static void markdown_term(const char *term, const char *meaning) { printf("- `%s`: %s\n", term, meaning); }

static const style markdown = {markdown_heading, markdown_synopsis, markdown_paragraph, markdown_term};

/* ---- The manual ---- */

enum { LINE_BYTES = 1024 };

static void describe_commands(const style *s) {
  s->synopsis("[mpirun -np N] dtrain [COMMAND] [ARGUMENT ...] [key=value ...]");
  s->paragraph(
      "dtrain trains dense and convolutional nets on CPUs and NVIDIA GPUs. Without a command it trains. "
      "Progress and messages go to stderr, and results to stdout.");
  s->heading("Commands");
  for (const command *c = commands; c < commands + command_count; c++) s->term(c->name, c->summary);
  s->heading("Options");
  s->term("COMMAND --help", "The command's arguments and keys.");
  s->term("--help=man|markdown|bash", "The whole manual as a man page or as Markdown, or bash completion.");
  s->term("--version", "The version, the commit and the libraries.");
  s->heading("Exit codes");
  s->term("0", "Done.");
  s->term("1", "The run failed.");
  s->term("2", "Bad usage or bad input.");
  s->term("75", "Stopped early with a checkpoint. Run the same command again, without overwrite=true.");
}

static void describe_key(const style *s, const config_key *key) {
  char term[LINE_BYTES], meaning[LINE_BYTES];
  snprintf(term, sizeof term, "%s=%s", key->name, key_placeholder(key));
  size_t used = (size_t)snprintf(meaning, sizeof meaning, "%s", key->help);
  if (key->alias)
    used += (size_t)snprintf(meaning + used, sizeof meaning - used, " Also called %s.", key->alias);
  if (key->fallback)
    snprintf(meaning + used, sizeof meaning - used, " Default%s: %s.",
             key->flags & KEY_AUDIO ? " with clean" : "", key->fallback);
  s->term(term, meaning);
}

/* Leaves out the keys that the commands `covered` take too. */
static void describe_command(const style *s, const command *c, unsigned covered) {
  char line[LINE_BYTES];
  snprintf(line, sizeof line, "%sdtrain %s %s", c->collective ? "[mpirun -np N] " : "", c->name, c->usage);
  s->synopsis(line);
  s->paragraph(c->summary);
  if (covered) s->paragraph("It takes the keys of train, and these:");
  if (s == &plain) putchar('\n');
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++)
    if (key->commands & c->id && !(key->commands & covered)) describe_key(s, key);
}

static void describe_layers(const style *s) {
  s->heading("Layers");
  for (const layer_kind *const *kind = layer_kinds; *kind; kind++) s->term(layer_usage(*kind), (*kind)->help);
  char limits[LINE_BYTES];
  snprintf(limits, sizeof limits,
           "The input's shape comes from the data. A net has at most %d layers and %d parameters. A layer "
           "has at most %d outputs or maps, a window of at most %d a side, and at most %d values in a row.",
           NET_MAX_LAYERS, NET_MAX_PARAMETERS, NET_MAX_WIDTH, NET_MAX_WINDOW, NET_MAX_UNITS);
  s->paragraph(limits);
}

static void describe_recipes(const style *s) {
  s->heading("Recipes");
  s->paragraph(
      "A recipe is a UTF-8 file of key = value lines, with the same keys as the command line, which wins. "
      "A # starts a comment, a value may stand in quotes, and a backslash at the end of a line "
      "continues it. Paths in a recipe are relative to the recipe.");
  s->paragraph(
      "On the command line, --key=value is the same as key=value. An empty value unsets a key that has no "
      "default, such as a recipe's valid_x. Numbers take a decimal point, times a unit (s, m, h or d), and "
      "sizes K, M, G or T, in powers of 1024.");
}

static void describe_everything(const style *s) {
  describe_commands(s);
  describe_recipes(s);
  describe_layers(s);
  for (const command *c = commands; c < commands + command_count; c++) {
    char title[LINE_BYTES];
    snprintf(title, sizeof title, "dtrain %s", c->name);
    s->heading(title);
    describe_command(s, c, c->id == COMMAND_BENCH ? COMMAND_TRAIN : 0);
  }
}

void help_overview(void) { describe_commands(&plain); }

void help_command(const command *c) {
  describe_command(&plain, c, 0);
  if (key_find(c->id, "net")) describe_layers(&plain);
  if (c->id == COMMAND_TRAIN || c->id == COMMAND_BENCH) describe_recipes(&plain);
}

void help_version(void) {
  puts("dtrain " DTRAIN_VERSION " (commit " DTRAIN_COMMIT ")");
  wrap("Built with " DTRAIN_LIBRARIES ".", 0, 0);
}

void help_man_page(void) {
  puts(".TH DTRAIN 1 \"\" \"dtrain " DTRAIN_VERSION "\"\n.nh\n.ad l\n.SH NAME\n"
       "dtrain \\- data-parallel neural-net trainer in C and CUDA\n.SH SYNOPSIS");
  describe_everything(&roff);
}

void help_markdown(void) {
  puts("<!-- Made by `dtrain --help=markdown` from src/config/keys.c and src/cli/. -->\n# Commands and keys");
  describe_everything(&markdown);
}
