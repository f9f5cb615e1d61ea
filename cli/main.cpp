// The command line's grammar, and how the command ends. CLI11 is slow to compile, so only this file sees it.
#include "main.h"

#include <CLI/CLI.hpp>
#include <array>
#include <cmath>

#include "commands.h"
#include "console.h"
#include "core/paths.h"
#include "destinations.h"
#include "providers.h"
#include "samples.h"

namespace kiln::cli {
namespace {

constexpr double most_seconds = 86400;
constexpr std::string_view command_names = "build, run, bench, check, diff, inspect, doctor or trtexec";

using Kind = api::Option::Kind;

/// An option that may be given again, and whose every value goes to `read`.
CLI::Option* add_text_option(CLI::App& command, const std::string& name, std::string_view form, std::string_view help,
                             const std::function<void(const std::string&)>& read) {
  const CLI::callback_t callback = [read](const CLI::results_t& texts) {
    for (const std::string& text : texts) read(text);
    return true;
  };
  return command.add_option(name, callback, std::string(help))->type_name(std::string(form))->take_all();
}

/// An empty name is more often a script's unset variable than a wish for no file.
CLI::Option* add_file_option(CLI::App& command, const char* name, const char* form, const char* help,
                             std::string& path) {
  const auto objection = [](const std::string& text) -> std::string {
    return text.empty() ? "the file name is empty" : "";
  };
  return command.add_option(name, path, help)->type_name(form)->check(objection);
}

void add_input_options(CLI::App& command, Options& options) {
  add_file_option(command, "--inputs", "IN.npz", "Arrays keyed by input name", options.inputs_archive);
  add_text_option(command, "--input", "[NAME=]FILE",
                  "An .npy file, raw bytes, a JPEG, PNG or BMP, or a folder of those; repeatable",
                  [&options](const std::string& text) { options.input_files.push_back(text); });
}

void add_page_option(CLI::App& command, const char* help, Options& options) {
  add_file_option(command, "--html", "FILE", help, options.html_file);
}

/// Adds the library's options up to those of the kind `last`.
void add_request_options(CLI::App& command, Options& options, Kind last) {
  constexpr std::array headings = {"Model options",
                                   "Model options",
                                   "Build options",
                                   "Device options",
                                   "Image options (value = (pixel * scale - mean) / std; kept in the plan)",
                                   "Run options"};
  for (const api::Option& option : api::all_options()) {
    if (option.kind > last) continue;
    const std::string flag = strf("--{}", option.name);
    // With a plan, --shape still gives the shape of raw or random inputs.
    const bool needs_build = option.kind != Kind::plugin && option.kind <= Kind::build && option.name != "shape";
    const auto read = [=, &option, &options](const std::string& text) {
      option.read(option, text, options.request);
      if (needs_build && std::ranges::count(options.build_flags, flag) == 0) options.build_flags.push_back(flag);
    };
    CLI::Option* added = option.form.empty() ? command.add_flag_callback(
                                                   flag, [read] { read("1"); }, std::string(option.help))
                                             : add_text_option(command, flag, option.form, option.help, read);
    added->group(headings.at(static_cast<size_t>(option.kind)));
  }
  if (last < Kind::build) return;
  add_file_option(command, "--calibrate", "DIR|IN.npz", "Samples for INT8's ranges, and for what FP16 cannot hold",
                  options.calibration)
      ->group(headings[2]);
}

bool takes_value(const CLI::App& app, const std::string& name) {
  return std::ranges::any_of(app.get_subcommands({}), [&](const CLI::App* command) {
    const CLI::Option* option = command->get_option_no_throw(name);
    return option != nullptr && option->get_items_expected_max() > 0;
  });
}

/// Last first, as CLI11 takes them. It would give `--name=` the next word as its value, and so lose that word.
std::vector<std::string> words_to_parse(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words;
  for (int i = argc - 1; i > 0; --i) {
    std::string word = argv[i];
    if (word.starts_with("--") && word.ends_with('=') && takes_value(app, word.substr(0, word.size() - 1))) {
      word.pop_back();
      words.emplace_back();
    }
    words.push_back(std::move(word));
  }
  return words;
}

void parse_and_run(int argc, char** argv) {
  // Through a link of that name, scripts need no change at all.
  const bool named_trtexec = argc > 0 && native_path(argv[0]).stem() == "trtexec";
  if (named_trtexec || (argc > 1 && std::string_view(argv[1]) == "trtexec")) {
    return trtexec_command({argv + (named_trtexec ? 1 : 2), argv + argc});
  }

  Options options;
  bool verbose = false, quiet = false;
  void (*chosen)(const Options&, const Log&) = nullptr;

  CLI::App app("Kiln builds a neural network into a tuned plan, and runs it on an NVIDIA GPU or a CPU.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1);
  app.allow_windows_style_options(false);  // A path may start with a slash.
  app.get_formatter()->column_width(36);
  const auto command = [&](const char* name, const char* help, const char* file, decltype(chosen) action) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help);
    added.callback([&chosen, action] { chosen = action; });
    added.option_defaults()->take_last();
    if (file != nullptr)
      add_file_option(added, file, "", "The file, told apart by its content", options.file)->required();
    added.add_flag("--json", options.json, "Print the result as one JSON object");
    added.add_flag("-v,--verbose", verbose, "Say more");
    added.add_flag("-q,--quiet", quiet, "Say only what goes wrong");
    return added;
  };

  CLI::App& build = command("build", "Turn a model into a plan", "MODEL", build_command);
  add_file_option(build, "-o", "PLAN", "The plan to write", options.plan_file)->required();
  add_request_options(build, options, Kind::image);

  CLI::App& run = command("run", "Run a model or a plan once, or on each image of a folder", "MODEL|PLAN", run_command);
  add_file_option(run, "--save", "OUT.npz", "Write the outputs", options.save_file);
  add_file_option(run, "--labels", "FILE", "Name the classes; one label a line", options.labels_file);
  add_file_option(run, "--draw", "FOLDER", "Write each image there with a detector's boxes", options.draw_folder);
  add_input_options(run, options);
  add_request_options(run, options, Kind::run);

  CLI::App& bench =
      command("bench", "Time a model or a plan; inputs not given are random", "MODEL|PLAN", bench_command);
  bench.add_flag("--profile", options.profile, "Also time each layer");
  add_page_option(bench, "Write a page with each layer's time against its floor", options);
  bench.add_option("--seconds", options.seconds, "How long to measure; default 1")
      ->type_name("S")
      ->check([](const std::string& text) -> std::string { return text.empty() ? "the time is empty" : ""; });
  add_input_options(bench, options);
  add_request_options(bench, options, Kind::image);

  CLI::App& check =
      command("check", "List what Kiln cannot run in a model, and export mistakes", "MODEL", check_command);
  add_request_options(check, options, Kind::model);

  CLI::App& diff = command("diff", "Find where and why an engine's results differ; inputs not given are random",
                           "MODEL", diff_command);
  add_file_option(diff, "--expect", "OUT.npz", "Outputs or inner tensors to compare too, keyed by name",
                  options.expect_file);
  add_file_option(diff, "--image", "FILE", "The image that your code made the input of", options.image_file);
  add_file_option(diff, "--reduce", "SMALL.onnx", "Write the smallest model with the fault, and SMALL.npz",
                  options.reduce_file);
  diff.add_flag("--tensors", options.show_tensors, "List every tensor");
  add_page_option(diff, "Write a page with the error by depth", options);
  add_input_options(diff, options);
  add_request_options(diff, options, Kind::image);

  CLI::App& inspect = command("inspect", "Show what a model or a plan holds", "MODEL|PLAN", inspect_command);
  inspect.add_flag("--graph", options.show_graph, "Also print the simplified graph");
  add_page_option(inspect, "Write a page with the fused graph, its precisions and kernels", options);
  add_request_options(inspect, options, Kind::image);

  command("doctor", "Show the processor, the GPU, its libraries, and what to install", nullptr, doctor_command);
  app.add_subcommand("trtexec", "Build and time a model with the flags of TensorRT's trtexec");

  try {
    app.parse(words_to_parse(app, argc, argv));
  } catch (const CLI::Success& request) {  // For help or the version.
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> commands = app.get_subcommands();
    if (!commands.empty()) fail("{}; see `kiln {} --help`", error.what(), commands[0]->get_name());
    fail("\"{}\" is no command; give {}, or see `kiln --help`", argv[1], command_names);
  }
  if (chosen == nullptr) fail("give a command: {}; see `kiln --help`", command_names);
  if (std::isnan(options.seconds) || options.seconds < 0 || options.seconds > most_seconds) {
    fail("--seconds is from 0 to {}, not {}", most_seconds, options.seconds);
  }
  if (!options.html_file.empty()) check_destination(options.html_file, options);
  const Log log = console_log(verbose ? Severity::debug : quiet ? Severity::error : Severity::info);
  if (!options.calibration.empty()) {
    options.build_flags.emplace_back("--calibrate");
    options.request.settings.samples = read_samples(options.calibration, options.request.import, log);
  }
  register_providers();
  chosen(options, log);
}

}  // namespace

int exit_status_of(int argc, char** argv) {
  try {
    int status = 0;
    try {
      parse_and_run(argc, argv);
    } catch (const ProblemFound&) {
      status = exit_problem_found;
    }
    finish_output();
    return status;
  } catch (...) {
    const Failure failure = api::current_failure();
    console_log(Severity::error).say(Severity::error, failure.what());
    return failure.fault() == Fault::input ? exit_bad_input : exit_machine_fault;
  }
}

}  // namespace kiln::cli
