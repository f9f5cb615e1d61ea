#include "core/files.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "support/temporary_folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

void write_file(const std::string& path, std::string_view bytes) {
  FileWriter file(path);
  file.write(bytes);
  file.commit();
}

void die_while_writing(const std::string& path) {
  FileWriter file(path);
  file.write(std::string(100'000, 'x'));
  std::raise(SIGKILL);
}

class Files : public ::testing::Test, public testing::TemporaryFolder {
 protected:
  auto count() const { return std::distance(fs::directory_iterator(root()), fs::directory_iterator()); }
};

TEST_F(Files, AWriterThatIsKilledLeavesNothingBehind) {
  const int unnamed = open(path(".").c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (unnamed < 0) GTEST_SKIP() << "this file system has no unnamed files";
  close(unnamed);
  write_file(path("m.plan"), "earlier");
  EXPECT_EXIT(die_while_writing(path("m.plan")), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(map_file(path("m.plan")).view(), "earlier");
  EXPECT_EQ(count(), 1);
}

TEST_F(Files, ReplacingKeepsLinksAndTheMode) {
  write_file(path("m.plan"), "earlier");
  fs::permissions(path("m.plan"), fs::perms::owner_all);
  fs::create_symlink("m.plan", path("latest"));
  write_file(path("latest"), "later");
  EXPECT_TRUE(fs::is_symlink(path("latest")));
  EXPECT_EQ(map_file(path("m.plan")).view(), "later");
  EXPECT_EQ(fs::status(path("m.plan")).permissions(), fs::perms::owner_all);
  EXPECT_EQ(count(), 2);
}

TEST_F(Files, TheLongestNameCanBeWritten) {
  const std::string longest = path(std::string(255, 'n'));
  write_file(longest, "plan");
  EXPECT_EQ(map_file(longest).view(), "plan");
}

}  // namespace
}  // namespace kiln
