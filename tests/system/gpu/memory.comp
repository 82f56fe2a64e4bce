#version 450
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint word; };
layout(push_constant) uniform Push { Word address; uint index, value; };
layout(binding = 0) buffer Area { uint words[]; };
layout(binding = 0) buffer Rows { uint rows[][4]; };
layout(binding = 1) buffer Results { uint result; };

// The rig names the statement: see MEMORY_SHADERS.
void main()
{
    STATEMENT;
}
