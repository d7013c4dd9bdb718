find_package(nlohmann_json REQUIRED)
target_sources(${program} PRIVATE cases/case_folder.cpp streams/sequence_model.cpp streams/sequences.cpp)
target_link_libraries(${program} PRIVATE nlohmann_json::nlohmann_json)
