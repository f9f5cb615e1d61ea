// What the command line says, and the commands that act on it.
#pragma once

#include <string>
#include <vector>

#include "api/steps.h"

namespace kiln::cli {

struct Options {
  std::string file;  ///< The model or the plan.
  api::BuildRequest request;
  std::vector<std::string> build_flags;  ///< The given options that only a build can follow.

  std::string plan_file;
  std::string calibration;  ///< A folder or an archive of samples.
  std::string inputs_archive;
  std::vector<std::string> input_files;  ///< "NAME=FILE" or "FILE".
  std::string save_file;
  std::string labels_file;
  std::string draw_folder;
  std::string html_file;
  std::string expect_file;
  std::string image_file;
  std::string reduce_file;
  double seconds = 1;
  bool profile = false;
  bool show_graph = false;
  bool show_tensors = false;
  bool json = false;
};

/// Ends the command with status 1, once it has printed what it found.
struct ProblemFound {};

void build_command(const Options& options, const Log& log);
void run_command(const Options& options, const Log& log);
void bench_command(const Options& options, const Log& log);
void check_command(const Options& options, const Log& log);
void diff_command(const Options& options, const Log& log);
void inspect_command(const Options& options, const Log& log);
void doctor_command(const Options& options, const Log& log);
/// It has a grammar of its own.
void trtexec_command(const std::vector<std::string>& words);

}  // namespace kiln::cli
