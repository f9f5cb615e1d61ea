# Writes OUTPUT, which defines what FOLDER/codegen/templates.h declares.
file(GLOB templates ${FOLDER}/kernels/*.cuh ${FOLDER}/../frame.h)
file(GLOB generators ${FOLDER}/codegen/*)

set(entries "")
foreach(path IN LISTS templates)
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"kiln(${text})kiln\"},\n")
endforeach()

set(hashes "")
foreach(path IN LISTS templates generators)
  file(SHA1 ${path} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 digest "${hashes}")
string(SUBSTRING ${digest} 0 16 digest)

file(WRITE ${OUTPUT} "#include \"backend/cuda/codegen/templates.h\"
const std::vector<kiln::cuda::SourceFile>& kiln::cuda::kernel_templates() {
  static const std::vector<SourceFile> files{${entries}};
  return files;
}
const char* kiln::cuda::kernel_sources_digest() { return \"${digest}\"; }
")
